//! `[Byte]`, without the GraphQL library's hundreds of bytes of memory for each element.
//!
//! A list of plain bytes is folded into one value before the library sees it. GraphQL takes a lone
//! value for a list of one, so that arrives as a single `Byte` which holds them all.

use std::borrow::Cow;

use async_graphql::{InputValueError, InputValueResult, Scalar, ScalarType, Value};
use l1w_engine::limits::MAX_KEY_BYTES;
use serde_json::value::RawValue;

/// Shorter lists are left alone: one may stand inside an idempotency key.
const FOLD_FROM_CHARS: usize = MAX_KEY_BYTES + 1;
/// Of a variable that is not a list of bytes. It is enough for a key with every byte escaped.
const MAX_TEXT_CHARS: usize = 8 * MAX_KEY_BYTES;
const FOLDED_LITERAL: &str = "BYTES_";

pub struct Byte(pub Vec<u8>);

/// A whole number from 0 to 255.
#[Scalar]
impl ScalarType for Byte {
    fn parse(value: Value) -> InputValueResult<Self> {
        let bytes = match &value {
            Value::Binary(bytes) => Some(bytes.to_vec()),
            Value::Enum(name) => {
                name.strip_prefix(FOLDED_LITERAL).and_then(|digits| hex::decode(digits).ok())
            }
            Value::Number(number) => {
                let byte = number.as_u64().and_then(|number| u8::try_from(number).ok());
                Some(vec![byte.ok_or_else(|| format!("a byte is 0 to 255, not {number}"))?])
            }
            _ => None,
        };
        bytes.map(Self).ok_or_else(|| InputValueError::custom("a byte is a number from 0 to 255"))
    }

    fn to_value(&self) -> Value {
        self.0.clone().into()
    }
}

/// How many bytes a value stands for, folded or not.
pub fn payload_size(value: &Value) -> usize {
    match value {
        Value::Binary(bytes) => bytes.len(),
        Value::Enum(name) => {
            name.strip_prefix(FOLDED_LITERAL).map_or(name.len(), |hex| hex.len() / 2)
        }
        Value::String(text) => text.len(),
        Value::List(items) => items.iter().map(|item| payload_size(item).max(1)).sum(),
        Value::Object(fields) => fields.values().map(|field| payload_size(field).max(1)).sum(),
        Value::Null | Value::Number(_) | Value::Boolean(_) => 1,
    }
}

pub fn fold_variable(json: &RawValue) -> Result<Value, String> {
    let json = json.get();
    if json.len() < FOLD_FROM_CHARS || (json.starts_with('"') && json.len() <= MAX_TEXT_CHARS) {
        return serde_json::from_str(json).map_err(|error| error.to_string());
    }
    serde_json::from_str::<Vec<u8>>(json).map(|bytes| Value::Binary(bytes.into())).map_err(|error| {
        let column = error.column();
        format!("a long value must be a list of bytes, and a byte is 0 to 255; see its character {column}")
    })
}

pub fn fold_literals(query: &str) -> String {
    let fold = |piece: &str| {
        let (before, list) = piece
            .strip_suffix(']')?
            .rsplit_once('[')
            .filter(|(_, list)| list.len() >= FOLD_FROM_CHARS)?;
        let numbers = list.split([',', ' ', '\t', '\r', '\n']).filter(|number| !number.is_empty());
        let bytes: Vec<u8> =
            numbers.map(|number| serde_json::from_str(number).ok()).collect::<Option<_>>()?;
        Some(format!("{before} {FOLDED_LITERAL}{} ", hex::encode(bytes)))
    };
    query
        .split_inclusive(']')
        .map(|piece| fold(piece).map_or(Cow::Borrowed(piece), Cow::Owned))
        .collect()
}
