//! JSON whose numbers keep every digit, and whose objects are sorted.

use std::collections::BTreeMap;

use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// As deep as DynamoDB nests.
const MAX_DEPTH: usize = 32;
/// In one document. Each takes tens of bytes of memory, or hundreds if it is an object.
const MAX_VALUES: usize = 100_000;

pub type Row = BTreeMap<String, Value>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    Bool(bool),
    /// As its source wrote it.
    Number(String),
    Text(String),
    List(Vec<Value>),
    Map(Row),
    /// The JSON of a list or object that is too long to read.
    Unread(String),
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Number(json) | Self::Unread(json) => {
                let raw: &RawValue = serde_json::from_str(json).map_err(S::Error::custom)?;
                raw.serialize(serializer)
            }
            Self::Text(text) => text.serialize(serializer),
            Self::List(values) => values.serialize(serializer),
            Self::Map(row) => row.serialize(serializer),
        }
    }
}

/// Without parsing: each value but the first follows a bracket or a comma.
fn count_values(json: &str) -> usize {
    let (mut count, mut is_in_string, mut bytes) = (1, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b'[' | b'{' | b',' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

fn too_many_values() -> serde_json::Error {
    serde_json::Error::custom(format!("it holds more than {MAX_VALUES} values"))
}

struct Parser<'a> {
    values: usize,
    /// The names of the objects whose long fields stay unread.
    rows: &'a [&'a str],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Row,
    Column,
    Elsewhere,
}

impl Parser<'_> {
    fn parse(&mut self, json: &RawValue, depth: usize, place: Place) -> serde_json::Result<Value> {
        let text = json.get();
        self.values += 1;
        if depth > MAX_DEPTH {
            return Err(serde_json::Error::custom(format!("it nests more than {MAX_DEPTH} deep")));
        } else if self.values > MAX_VALUES {
            return Err(too_many_values());
        } else if place == Place::Column && count_values(text) > MAX_VALUES / 10 {
            return Ok(Value::Unread(text.into()));
        }
        Ok(match text.bytes().next() {
            Some(b'{') => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
                let fields = fields.into_iter().map(|(name, json)| {
                    let inner = match place {
                        Place::Row => Place::Column,
                        _ if self.rows.contains(&&*name) => Place::Row,
                        _ => Place::Elsewhere,
                    };
                    Ok((name, self.parse(json, depth + 1, inner)?))
                });
                Value::Map(fields.collect::<serde_json::Result<_>>()?)
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                let item = |json| self.parse(json, depth + 1, Place::Elsewhere);
                Value::List(items.into_iter().map(item).collect::<Result<_, _>>()?)
            }
            Some(b'"') => Value::Text(serde_json::from_str(text)?),
            Some(b'n') => Value::Null,
            Some(b't' | b'f') => Value::Bool(text == "true"),
            _ => Value::Number(text.into()),
        })
    }
}

impl Value {
    pub fn parse(json: &RawValue) -> serde_json::Result<Self> {
        if json.get().len() > MAX_VALUES && count_values(json.get()) > MAX_VALUES {
            return Err(too_many_values());
        }
        Self::parse_in_part(json, &[])
    }

    /// In the objects of these names, a field that holds very many values stays unread.
    pub(crate) fn parse_in_part(json: &RawValue, rows: &[&str]) -> serde_json::Result<Self> {
        Parser { values: 0, rows }.parse(json, 0, Place::Elsewhere)
    }

    /// Null for what is not there.
    pub fn get(&self, name: &str) -> &Self {
        match self {
            Self::Map(row) => row.get(name).unwrap_or(&Self::Null),
            _ => &Self::Null,
        }
    }

    /// Of a string or a number.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Number(text) => Some(text),
            _ => None,
        }
    }

    pub fn fields(&self) -> Option<&Row> {
        match self {
            Self::Map(fields) => Some(fields),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }
}
