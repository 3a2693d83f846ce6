//! JSON and JSON Lines.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail};
use l1w_change::Value;
use l1w_client::wire::strict::{TOO_MANY, at_most};
use l1w_dataset::{MAX_SLOTS, Refusal};
use serde::Deserializer as _;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::{Format, List, Shape, place_of};

/// An array may repeat some of its keys.
const MAX_ITEMS: usize = 2 * MAX_SLOTS as usize;
/// An object with more is the data itself, not a wrapper around a list.
const MAX_FIELDS: usize = 64;

/// None if the text does not begin as JSON does. A key may begin with a bracket too, as `[::1]` does.
pub fn format_of(text: &str) -> Option<Format> {
    let mut marks = text.chars().filter(|c| !c.is_whitespace());
    let is_valid = || serde_json::from_str::<IgnoredAny>(text).is_ok();
    match (marks.next()?, marks.next()?) {
        ('[', '"' | '{' | '[' | ']') => Some(Format::Json),
        ('[', _) => is_valid().then_some(Format::Json),
        ('{', '"' | '}') => {
            let first_line = text.trim_start().lines().next()?;
            let has_more = first_line.trim_end().len() < text.trim().len();
            let is_record = has_more && serde_json::from_str::<IgnoredAny>(first_line).is_ok();
            Some(if is_record { Format::Jsonl } else { Format::Json })
        }
        _ => None,
    }
}

/// A record that describes its feed, as those of Spamhaus end.
fn is_metadata(record: &str) -> bool {
    let record = serde_json::from_str(record).and_then(Value::parse);
    record.is_ok_and(|record| record.get("type").text() == Some("metadata"))
}

/// An object's fields, unparsed.
struct Fields;

impl<'a> Visitor<'a> for Fields {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let fields = std::iter::from_fn(|| object.next_entry().transpose()).take(MAX_FIELDS + 1);
        match fields.collect::<Result<Vec<_>, _>>()? {
            fields if fields.len() <= MAX_FIELDS => Ok(fields),
            _ => {
                Err(A::Error::custom("it is an object with many fields; give its keys as an array"))
            }
        }
    }
}

impl Shape {
    pub(super) fn read_document(&self, text: &str, list: &mut List) -> Result<()> {
        let document: &RawValue = serde_json::from_str(text).context("it is not valid JSON")?;
        let (array, shape) = match document.get().as_bytes()[0] {
            b'[' => (document, self),
            b'{' => match self.array_in(document)? {
                Some((name, array)) if self.array.is_none() && self.key.as_ref() == Some(&name) => {
                    (array, &Self { key: None, array: None, ..*self })
                }
                Some((_, array)) => (array, self),
                None => return self.read_records([(1, document.get())].into_iter(), list),
            },
            _ => bail!("it is not a JSON array or object"),
        };
        let items: Vec<&RawValue> = at_most::<MAX_ITEMS, _, _, _>(&mut Deserializer::from_str(
            array.get(),
        ))
        .map_err(|error| match error.to_string().starts_with(TOO_MANY) {
            true => anyhow!(Refusal::Full),
            false => error.into(),
        })?;
        // Each item is a slice of the text, which is how its line is known.
        let (mut line, mut counted) = (1, 0);
        let numbered = items.into_iter().map(|item| {
            let start = item.get().as_ptr().addr() - text.as_ptr().addr();
            line +=
                text[std::mem::replace(&mut counted, start)..start].matches('\n').count() as u64;
            (line, item.get())
        });
        shape.read_records(numbered, list)
    }

    /// The array that holds the list, and its name. None if the object has no array, and so is one record.
    fn array_in<'a>(&self, object: &'a RawValue) -> Result<Option<(String, &'a RawValue)>> {
        let fields = Deserializer::from_str(object.get()).deserialize_map(Fields)?;
        let could_be_a_record =
            self.key_among(&Vec::from_iter(fields.iter().map(|(name, _)| name)));
        let has_objects = fields.iter().any(|(_, json)| json.get().starts_with('{'));
        let mut arrays: Vec<_> =
            fields.into_iter().filter(|(_, json)| json.get().starts_with('[')).collect();
        let names: Vec<_> = arrays.iter().map(|(name, _)| name.clone()).collect();
        let wanted = self.array.as_ref().or(self.key.as_ref());
        match (wanted.and_then(|wanted| names.iter().position(|name| name == wanted)), names.len())
        {
            (Some(place), _) => Ok(Some(arrays.swap_remove(place))),
            (None, 0) if has_objects => {
                bail!("it is one JSON object of objects; give the list as an array")
            }
            (None, 0) if self.array.is_none() => Ok(None),
            (None, 1) if self.array.is_none() && could_be_a_record.is_none() && !has_objects => {
                Ok(arrays.pop())
            }
            _ => bail!(
                "it is one JSON object; name the array that holds the list with --array: {}",
                names.join(", ")
            ),
        }
    }

    /// Each comes with the number of its line. The first object decides which field is the key.
    pub(super) fn read_records<'a>(
        &self,
        records: impl Iterator<Item = (u64, &'a str)>,
        list: &mut List,
    ) -> Result<()> {
        let mut field = None;
        for (number, record) in records {
            match self.read_object(record, &mut field) {
                Ok((key, value)) => list.add(number, key, value)?,
                Err(_) if is_metadata(record) => list.comments += 1,
                Err(error) => return Err(error.context(format!("line {number}"))),
            }
        }
        list.key_source = field.map(|field| format!("`{field}`"));
        Ok(())
    }

    /// A value is written canonically, so that saving the file by another program changes nothing.
    fn read_object(&self, line: &str, field: &mut Option<String>) -> Result<(String, String)> {
        let mut fields = match serde_json::from_str(line)
            .ok()
            .and_then(|json| Value::parse(json).ok())
        {
            Some(Value::Text(key)) => return Ok((key, String::new())),
            Some(Value::Map(fields)) => fields,
            _ => bail!("it is not a JSON object or string, or is too large or nested too deeply"),
        };
        let names: Vec<_> = fields.keys().cloned().collect();
        let place = match field {
            Some(field) => {
                place_of(field, &names).with_context(|| format!("it lacks the field {field}"))?
            }
            None => self
                .key_among(&names)
                .context("it has no field for the key; name one with --key")?,
        };
        field.get_or_insert_with(|| names[place].trim().into());
        let Some(Value::Text(key) | Value::Number(key)) = fields.remove(&names[place]) else {
            bail!("its key is not a string or a number");
        };
        let only = fields
            .first_key_value()
            .filter(|(name, _)| fields.len() == 1 && name.eq_ignore_ascii_case("value"));
        let value = match only {
            Some((_, Value::Text(text))) => text.clone(),
            Some((_, value)) => serde_json::to_string(value)?,
            None if fields.is_empty() => String::new(),
            None => serde_json::to_string(&fields)?,
        };
        Ok((key, value))
    }
}
