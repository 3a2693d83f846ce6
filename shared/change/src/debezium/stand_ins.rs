//! The values that Debezium writes where it does not know the true one.

use super::types::logical_type;
use crate::Value;

const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// It in base64, in hex, as a UUID and as an hstore.
const ENCODED_PLACEHOLDERS: [&str; 4] = [
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
];

/// Empty text, zero in the encodings of decimals, and the epoch in those of times.
const EMPTY_TEXTS: [&str; 10] = [
    "",
    "{}",
    "AA==",
    "00000000-0000-0000-0000-000000000000",
    "00:00:00Z",
    "1970-01-01Z",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:00.000Z",
    "1970-01-01T00:00:00.000000Z",
    "P0Y0M0DT0H0M0S",
];

/// Whether it stands for a large value that an update left as it was.
pub fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::Text(text) => text == PLACEHOLDER || ENCODED_PLACEHOLDERS.contains(&&**text),
        Value::Map(hstore) => hstore.len() == 1 && hstore.contains_key(PLACEHOLDER),
        Value::List(items) => match &items[..] {
            [only] => is_placeholder(only),
            // An array of numbers gets the placeholder's bytes.
            items => (items.iter().map(|item| item.text()?.parse().ok()))
                .eq(PLACEHOLDER.bytes().map(Some)),
        },
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::Unread(_) => false,
    }
}

/// Whether an unchanged large value of this type arrives as null, or as the column's default.
pub fn lacks_a_placeholder(schema: &Value) -> bool {
    let items = schema.get("items");
    match (schema.get("type").text(), logical_type(schema)) {
        (Some("array"), None) => !matches!(
            (items.get("type").text(), logical_type(items)),
            (Some("string"), None | Some("Json" | "Uuid"))
                | (Some("int32"), None | Some("Date"))
                | (Some("int64" | "bytes"), None)
        ),
        (_, Some(name)) => name.ends_with("Vector") || matches!(name, "Geometry" | "Geography"),
        _ => false,
    }
}

pub fn is_default(schema: &Value, value: &Value) -> bool {
    *value != Value::Null && schema.get("default") == value
}

pub fn is_nullable(schema: &Value) -> bool {
    *schema.get("optional") == Value::Bool(true)
}

/// Debezium makes up the epoch or a zero for a default that is a function, such as `now()`.
pub fn has_made_up_default(schema: &Value) -> bool {
    let is_computable =
        |name: &str| name == "Uuid" || name.contains("Time") || name.contains("Date");
    logical_type(schema).is_some_and(is_computable) && is_empty(schema.get("default"))
}

/// Whether Debezium could have written this for a column that PostgreSQL left out of an old row.
pub fn may_be_made_up(schema: &Value, value: &Value) -> bool {
    is_empty(value) || is_default(schema, value)
}

fn is_empty(value: &Value) -> bool {
    let is_zero = |number: &str| number.parse() == Ok(0.0);
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) | Value::Unread(_) => false,
        Value::Number(number) => is_zero(number),
        Value::Text(text) => EMPTY_TEXTS.contains(&&**text) || is_zero(text),
        Value::List(items) => items.is_empty(),
        // A geometry is judged by its coordinates, where it has any.
        Value::Map(fields) => fields.iter().all(|(name, field)| name == "wkb" || is_empty(field)),
    }
}
