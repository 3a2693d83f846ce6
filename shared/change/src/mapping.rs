//! Picks, renames and filters. A chain is public and permanent, so what is not listed stays out.

use std::collections::{BTreeMap, BTreeSet};

use l1w_engine::Mode;
use l1w_engine::model::Tenant;
use serde::Deserialize;

use crate::event::Event;
use crate::{Change, Image, Operation, Possibility, Row, Value};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    pub network: String,
    #[serde(default)]
    pub tenant: Tenant,
    #[serde(default)]
    pub mode: Mode,
    /// The table's name on chain, if not its own.
    table: Option<String>,
    #[serde(default)]
    key: Names,
    #[serde(default)]
    fields: Names,
    /// A row is published while each of these attributes has one of its values.
    #[serde(default, rename = "where")]
    conditions: BTreeMap<String, Options>,
    operations: Option<Vec<Operation>>,
    /// What a Debezium event does not show: how its table and its converter are set.
    replica_identity: Option<ReplicaIdentity>,
    replace_null_with_default: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ReplicaIdentity {
    Default,
    Full,
}

/// Each attribute's name in the table, and on chain.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "NamesAsWritten")]
struct Names(BTreeMap<String, String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of names, or a table of names and new names")]
enum NamesAsWritten {
    Kept(Vec<String>),
    Renamed(BTreeMap<String, String>),
}

impl TryFrom<NamesAsWritten> for Names {
    type Error = &'static str;

    fn try_from(names: NamesAsWritten) -> Result<Self, Self::Error> {
        let names: BTreeMap<_, _> = match names {
            NamesAsWritten::Kept(names) => {
                names.into_iter().map(|name| (name.clone(), name)).collect()
            }
            NamesAsWritten::Renamed(names) => names,
        };
        match BTreeSet::from_iter(names.values()).len() == names.len() {
            true => Ok(Self(names)),
            false => Err("two attributes are given one name"),
        }
    }
}

impl Names {
    fn pick<T: Clone>(&self, row: &BTreeMap<String, T>) -> BTreeMap<String, T> {
        let renamed = |(name, new): (&String, &String)| Some((new.clone(), row.get(name)?.clone()));
        self.0.iter().filter_map(renamed).collect()
    }
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a string, whole number or boolean, or a list of them")]
enum Options {
    Bool(bool),
    Whole(i64),
    Text(String),
    AnyOf(Vec<Options>),
}

impl Options {
    fn allow(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Bool(wanted), Value::Bool(found)) => wanted == found,
            (Self::Whole(wanted), Value::Number(found)) => wanted.to_string() == *found,
            (Self::Text(wanted), Value::Text(found)) => wanted == found,
            (Self::AnyOf(options), _) => options.iter().any(|option| option.allow(value)),
            _ => false,
        }
    }
}

const SET_FULL: &str =
    "set REPLICA IDENTITY FULL on the table, and replica_identity = \"full\" in its mapping";

/// A row's key and fields, under their names on chain.
type Visible = (Row, Image);

fn is_same((old_key, old): &Visible, (new_key, new): &Visible) -> bool {
    let mut doubts = old.doubts.values().chain(new.doubts.values()).flatten();
    old_key == new_key && old.row == new.row && doubts.all(|other| *other == Possibility::Null)
}

impl Mapping {
    pub fn lists_nothing(&self) -> bool {
        self.key.0.is_empty() && self.fields.0.is_empty()
    }

    pub(crate) fn has_full_replica_identity(&self) -> bool {
        self.replica_identity == Some(ReplicaIdentity::Full)
    }

    pub(crate) fn replaces_null_with_default(&self) -> bool {
        self.replace_null_with_default.unwrap_or(true)
    }

    pub(crate) fn is_key(&self, column: &str) -> bool {
        self.key.0.contains_key(column)
    }

    pub(crate) fn lists(&self, column: &str) -> bool {
        self.is_key(column)
            || self.fields.0.contains_key(column)
            || self.conditions.contains_key(column)
    }

    pub(crate) fn key_values<'a>(&self, row: &'a Row) -> Vec<&'a Value> {
        self.key.0.keys().filter_map(|column| row.get(column)).collect()
    }

    /// Whether the row passes the filter, or else the column that leaves this in doubt.
    fn passes<'a>(&'a self, image: &Image) -> Result<bool, &'a str> {
        let mut in_doubt = None;
        for (column, options) in &self.conditions {
            let matches = image.row.get(column).is_some_and(|value| options.allow(value));
            match image.doubts.get(column) {
                None if matches => {}
                // Null matches no filter.
                Some(others)
                    if matches || others.iter().any(|other| *other != Possibility::Null) =>
                {
                    in_doubt = Some(&**column)
                }
                _ => return Ok(false),
            }
        }
        in_doubt.map_or(Ok(true), Err)
    }

    pub(crate) fn key_of(&self, change: &Change, image: &Image) -> Result<Row, String> {
        let mut key = self.key.pick(&image.row);
        key.extend(self.key.pick(&change.key));
        match self.key.0.iter().find(|(_, new)| !key.contains_key(*new)) {
            Some((name, _)) if image.doubts.contains_key(name) => {
                Err(format!("the source may have left out the key attribute {name}; {SET_FULL}"))
            }
            Some((name, _)) => Err(format!("the row lacks the key attribute {name}")),
            None => Ok(key),
        }
    }

    /// The row as readers saw it before the change, if they did.
    fn visible_before(
        &self,
        change: &Change,
        is_visible_now: bool,
    ) -> Result<Option<Visible>, String> {
        let filters_on_key = self.conditions.keys().all(|column| self.is_key(column));
        match change.old.as_ref().map(|old| (old, self.passes(old))) {
            Some((old, Ok(true))) => self.visible(change, old).map(Some),
            Some((_, Ok(false))) => Ok(None),
            // Whether or not they had the row, setting it is right.
            _ if is_visible_now => Ok(None),
            None if filters_on_key || change.operation != Operation::Update => Ok(None),
            _ => Err(format!(
                "`where` needs the whole old image, to tell whether the row was published; {SET_FULL}"
            )),
        }
    }

    fn visible(&self, change: &Change, image: &Image) -> Result<Visible, String> {
        let (row, doubts) = (self.fields.pick(&image.row), self.fields.pick(&image.doubts));
        Ok((self.key_of(change, image)?, Image { row, doubts }))
    }

    /// What readers see is the rows that pass the filter: one that comes to pass it is inserted,
    /// and one that stops passing it is deleted.
    pub(crate) fn events<'a>(
        &'a self,
        table: &'a str,
        change: &'a Change,
    ) -> Result<Vec<Event<'a>>, String> {
        use Operation::*;
        change.flaw.clone().map_or(Ok(()), Err)?;
        let blank = |op| Event::new(self.table.as_deref().unwrap_or(table), &change.seq, op);
        let known = |Image { mut row, doubts }| {
            row.retain(|column, _| !doubts.contains_key(column));
            Some(row)
        };
        let gone = |(key, old)| Event { key, old: known(old), ..blank(Delete) };
        let come = |op, (key, new)| Event { key, ..blank(op) }.with_new(new);

        let new = match change.new.as_ref().map(|new| (new, self.passes(new))) {
            Some((new, Ok(true))) => Some(self.visible(change, new)?),
            Some((_, Err(column))) => {
                return Err(format!(
                    "`where` needs {column}, and the source does not say for sure what it holds"
                ));
            }
            Some((_, Ok(false))) | None => None,
        };
        let is_old_judged = change.old.as_ref().is_some_and(|old| self.passes(old).is_ok());
        let mut events = match (change.operation, self.visible_before(change, new.is_some())?, new)
        {
            (Truncate, ..) => vec![blank(Truncate)],
            (Delete, ..) if change.old.is_none() => {
                return Err("the source gave no old image".into());
            }
            (Insert | Update | Snapshot, ..) if change.new.is_none() => {
                return Err("the source gave no new image".into());
            }
            (_, Some(old), Some(new)) if is_same(&old, &new) => Vec::new(),
            (_, Some((old_key, old)), Some(new)) if old_key == new.0 => {
                vec![Event { old: known(old), ..come(Update, new) }]
            }
            (op, None, Some(new)) if !is_old_judged => vec![come(op, new)],
            (_, old, new) => {
                old.map(gone).into_iter().chain(new.map(|new| come(Insert, new))).collect()
            }
        };
        events.retain(|event| {
            self.operations.as_ref().is_none_or(|wanted| wanted.contains(&event.op))
        });
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use l1w_engine::model::Digest;

    use super::*;
    use crate::Identity;

    fn published(operation: Operation, old: &str, new: &str) -> Vec<String> {
        let mapping = r#"{"network": "n", "key": {"id": "no"}, "fields": ["sum"], "where": {"state": ["final", 7]}}"#;
        let mapping: Mapping = serde_json::from_str(mapping).unwrap();
        let row = |json| match Value::parse(serde_json::from_str(json).unwrap()).unwrap() {
            Value::Map(row) => Some(row.into()),
            _ => None,
        };
        let change = Change::new(Identity::of(Digest::of(b"")), operation, "01".into(), Row::new());
        let change = Change { old: row(old), new: row(new), ..change };
        mapping
            .events("t", &change)
            .unwrap()
            .iter()
            .map(|event| serde_json::to_string(event).unwrap())
            .collect()
    }

    #[test]
    fn an_event_is_canonical_keeps_every_digit_and_holds_only_what_is_listed() {
        let row = r#"{"state": 7, "sum": {"z": 1, "a": 0.10000000000000000000000000000000000010}, "id": "a", "secret": 1}"#;
        let event = r#"{"key":{"no":"a"},"new":{"sum":{"a":0.10000000000000000000000000000000000010,"z":1}},"old":null,"op":"insert","seq":"01","table":"t","v":1}"#;
        assert_eq!(published(Operation::Insert, "null", row), [event]);
    }

    #[test]
    #[should_panic(expected = "needs the whole old image")]
    fn an_update_that_the_filter_cannot_judge_is_not_dropped_in_silence() {
        published(Operation::Update, "null", r#"{"id": 1, "state": "draft", "sum": 1}"#);
    }

    #[test]
    fn readers_see_only_the_rows_that_pass_the_filter() {
        let ops = |old, new| {
            let events = published(Operation::Update, old, new);
            assert!(events.iter().all(|event| !event.contains("999")));
            Vec::from_iter(
                events.iter().map(|event| event.split("\"op\":\"").nth(1).unwrap()[..6].to_owned()),
            )
        };
        let (draft, first) = (
            r#"{"id": 1, "state": "draft", "sum": 999}"#,
            r#"{"id": 1, "state": "final", "sum": 1}"#,
        );
        assert_eq!(ops(draft, first), ["insert"]);
        assert_eq!(ops(first, draft), ["delete"]);
        assert_eq!(ops(first, r#"{"id": 1, "state": "final", "sum": 2}"#), ["update"]);
        assert_eq!(ops(first, r#"{"id": 2, "state": "final", "sum": 1}"#), ["delete", "insert"]);
        assert!(ops(first, r#"{"id": 1, "state": "final", "sum": 1, "secret": 999}"#).is_empty());
        assert!(ops(draft, r#"{"id": 1, "sum": 999}"#).is_empty());
    }
}
