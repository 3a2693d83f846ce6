//! Readers of fields that refuse what the usual ones would swallow.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// How the error of a list or map that is past its limit begins.
pub const TOO_MANY: &str = "too many";

fn too_many<E: Error>(limit: usize) -> E {
    E::custom(format_args!("{TOO_MANY}: a request holds 1 to {limit} items"))
}

/// For a field that may be left out. A null is most likely a value that went missing on its way.
pub fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    let null = || D::Error::custom("it cannot be null; give it a value, or leave it out");
    Option::deserialize(field)?.ok_or_else(null).map(Some)
}

/// Stops at the first item past the limit, so that the rest cost no memory.
pub fn at_most<'de, const LIMIT: usize, D, T, List>(list: D) -> Result<List, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
    List: FromIterator<T> + IntoIterator<Item = T>,
{
    struct Items<T>(usize, PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = list.next_element()? {
                if items.len() == self.0 {
                    return Err(too_many(self.0));
                }
                items.push(item);
            }
            Ok(items)
        }
    }

    list.deserialize_seq(Items(LIMIT, PhantomData)).map(List::from_iter)
}

/// As `at_most`, for a map. It also refuses a name with two values, of which one would be lost.
pub fn map_of_at_most<'de, const LIMIT: usize, D: Deserializer<'de>>(
    map: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    struct Entries(usize);

    impl<'de> Visitor<'de> for Entries {
        type Value = BTreeMap<String, String>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut entries = Self::Value::new();
            while let Some((name, value)) = map.next_entry::<String, String>()? {
                if entries.get(&name).is_some_and(|earlier| *earlier != value) {
                    return Err(A::Error::custom("a key is given two values"));
                }
                entries.insert(name, value);
                if entries.len() > self.0 {
                    return Err(too_many(self.0));
                }
            }
            Ok(entries)
        }
    }

    map.deserialize_map(Entries(LIMIT))
}
