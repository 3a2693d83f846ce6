//! Turns an event's `before` and `after` into what the database really said of the listed columns.

use std::collections::BTreeMap;

use super::stand_ins::{
    has_made_up_default, is_default, is_nullable, is_placeholder, lacks_a_placeholder,
    may_be_made_up,
};
use super::types::to_plain;
use crate::{Image, Mapping, Operation, Possibility, Row, Value};

/// PostgreSQL logs the old key of an update that leaves it alone only if it stores the key out of line.
const LARGE_KEY_BYTES: usize = 256;

pub struct Images<'a> {
    mapping: &'a Mapping,
    operation: Operation,
    is_postgres: bool,
    /// Each column's schema, if the event has the wrapper.
    schemas: BTreeMap<&'a str, &'a Value>,
    before: Option<&'a Row>,
    after: Option<&'a Row>,
}

impl<'a> Images<'a> {
    pub fn new(
        schema: &'a Value,
        payload: &'a Value,
        operation: Operation,
        mapping: &'a Mapping,
    ) -> Self {
        let is_image =
            |field: &&Value| matches!(field.get("field").text(), Some("before" | "after"));
        let images = schema.get("fields").items().iter().filter(is_image);
        let columns = images.flat_map(|image| image.get("fields").items());
        Self {
            mapping,
            operation,
            is_postgres: payload.get("source").get("connector").text() == Some("postgresql"),
            schemas: columns
                .filter_map(|column| Some((column.get("field").text()?, column)))
                .collect(),
            before: payload.get("before").fields(),
            after: payload.get("after").fields(),
        }
    }

    fn schema(&self, column: &str) -> &'a Value {
        self.schemas.get(column).copied().unwrap_or(&Value::Null)
    }

    /// The old and the new image, or why the change cannot be published.
    pub fn read(&self) -> Result<(Option<Image>, Option<Image>), String> {
        let is_whole = self.is_before_whole();
        let old = self.before.map(|before| self.old(before, is_whole));
        let new =
            self.after.map(|after| self.new_image(after, old.as_ref(), is_whole)).transpose()?;
        Ok((old, new))
    }

    /// The columns of `before` whose values Debezium cannot have made up.
    fn real_columns(&self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        let columns = self.before.into_iter().flatten();
        columns.filter(|(name, value)| !may_be_made_up(self.schema(name), value))
    }

    /// PostgreSQL logs only the replica identity of an old row, by default its primary key. Debezium fills
    /// in the other columns, and nothing in the event says so.
    fn is_before_whole(&self) -> bool {
        // No column of a key can be nullable, and a change of key is no update.
        let is_no_key = |(name, value): (&String, &Value)| {
            let changed = self.after.and_then(|after| after.get(name));
            is_nullable(self.schema(name))
                || changed.is_some_and(|new| new != value && !is_placeholder(new))
        };
        let is_large = |(_, value): (_, &Value)| {
            value.text().is_some_and(|text| text.len() >= LARGE_KEY_BYTES)
        };
        !self.is_postgres
            || self.mapping.has_full_replica_identity()
            || self.real_columns().any(is_no_key)
            || (self.operation == Operation::Update
                && self.before.is_some()
                && !self.real_columns().any(is_large))
    }

    fn old(&self, before: &Row, is_whole: bool) -> Image {
        // If nothing else is real either, a key of zeros is the row's own.
        let identity_is_the_key = self.real_columns().all(|(name, _)| self.mapping.is_key(name));
        let mut image = Image::default();
        for (name, value) in before.iter().filter(|(name, _)| self.mapping.lists(name)) {
            let schema = self.schema(name);
            let was_logged = is_whole
                || !may_be_made_up(schema, value)
                || (identity_is_the_key && self.mapping.is_key(name));
            match to_plain(schema, value) {
                Ok(plain) if was_logged && !is_placeholder(value) => {
                    self.put(&mut image, name, value, plain)
                }
                _ => image.doubt(name, Possibility::Anything),
            }
        }
        image
    }

    fn new_image(&self, after: &Row, old: Option<&Image>, is_whole: bool) -> Result<Image, String> {
        let may_lack_large_values = self.operation != Operation::Snapshot;
        let mut image = Image::default();
        for (name, value) in after.iter().filter(|(name, _)| self.mapping.lists(name)) {
            let schema = self.schema(name);
            if may_lack_large_values && is_placeholder(value) {
                match old.and_then(|old| old.known(name)) {
                    Some(earlier) => drop(image.row.insert(name.clone(), earlier.clone())),
                    None => image.doubt(name, Possibility::Unchanged),
                }
                continue;
            }
            let plain = to_plain(schema, value).map_err(|why| format!("column {name}: {why}"))?;
            let may_be_unchanged = may_lack_large_values
                && !is_whole
                && lacks_a_placeholder(schema)
                && (*value == Value::Null || is_default(schema, value));
            if may_be_unchanged {
                image.doubt(name, Possibility::Unchanged);
            }
            // In an insert only a change of key can hide an unchanged value, so there null is likelier.
            match may_be_unchanged && *value == Value::Null && self.operation == Operation::Update {
                true => image.doubt(name, Possibility::Null),
                false => self.put(&mut image, name, value, plain),
            }
        }
        Ok(image)
    }

    /// By default Kafka's JSON converter writes a column's default in place of null.
    fn put(&self, image: &mut Image, name: &str, value: &Value, plain: Value) {
        let schema = self.schema(name);
        let may_be_null = self.mapping.replaces_null_with_default()
            && is_nullable(schema)
            && is_default(schema, value)
            && !self.mapping.is_key(name);
        let is_null = may_be_null && has_made_up_default(schema);
        if may_be_null {
            image.doubt(name, Possibility::Null);
        }
        if !is_null {
            image.row.insert(name.into(), plain);
        }
    }
}
