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
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Number(digits) => {
                let number: &RawValue = serde_json::from_str(digits).map_err(S::Error::custom)?;
                number.serialize(serializer)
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

impl Value {
    pub fn parse(json: &RawValue) -> serde_json::Result<Self> {
        if json.get().len() > MAX_VALUES && count_values(json.get()) > MAX_VALUES {
            return Err(serde_json::Error::custom(format!(
                "it holds more than {MAX_VALUES} values"
            )));
        }
        Self::parse_at(json, 0)
    }

    fn parse_at(json: &RawValue, depth: usize) -> serde_json::Result<Self> {
        if depth > MAX_DEPTH {
            return Err(serde_json::Error::custom(format!("it nests more than {MAX_DEPTH} deep")));
        }
        let (text, inner) = (json.get(), |json| Self::parse_at(json, depth + 1));
        Ok(match text.bytes().next() {
            Some(b'{') => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
                let fields = fields.into_iter().map(|(name, json)| Ok((name, inner(json)?)));
                Self::Map(fields.collect::<serde_json::Result<_>>()?)
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                Self::List(items.into_iter().map(inner).collect::<Result<_, _>>()?)
            }
            Some(b'"') => Self::Text(serde_json::from_str(text)?),
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Bool(text == "true"),
            _ => Self::Number(text.into()),
        })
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
