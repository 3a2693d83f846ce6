//! Debezium's change events, as its JSON converter writes them.

mod images;
mod stand_ins;
mod types;

use l1w_engine::model::Digest;
use serde::Serialize;
use serde_json::value::RawValue;

use self::images::Images;
use crate::{Change, Identity, Mapping, Operation, Row, Value, sequence};

const MALFORMED: &str = "it holds a malformed number";
const NO_POSITION: &str =
    "source lacks its position; PostgreSQL, MySQL, MariaDB and SQL Server are supported";

/// One change event, without its schema wrapper.
pub struct Message<'a> {
    schema: &'a Value,
    payload: &'a Value,
    operation: Operation,
}

/// A tombstone, a heartbeat, a transaction's mark, a schema change or a notification.
fn changes_no_row(payload: &Value) -> bool {
    let has = |name| *payload.get(name) != Value::Null;
    *payload == Value::Null
        || (has("ts_ms") && payload.fields().is_some_and(|fields| fields.len() == 1))
        || (has("id") && matches!(payload.get("status").text(), Some("BEGIN" | "END")))
        || (has("source") && (has("ddl") || has("tableChanges")))
        || (has("id") && has("aggregate_type") && has("type") && !has("payload"))
}

fn digest_of(value: &impl Serialize) -> Result<Digest, &'static str> {
    Ok(Digest::of(&serde_json::to_vec(value).map_err(|_| MALFORMED)?))
}

/// A row with more values than are read at once must not stop the sink, so its longest stay unread.
pub fn parse(record: &RawValue) -> serde_json::Result<Value> {
    Value::parse(record).or_else(|_| Value::parse_in_part(record, &["before", "after"]))
}

impl<'a> Message<'a> {
    /// None for a record that changes no row.
    pub fn open(value: &'a Value) -> Result<Option<Self>, &'static str> {
        let is_wrapped = value
            .fields()
            .is_some_and(|fields| fields.contains_key("schema") && fields.contains_key("payload"));
        let (schema, payload) = if is_wrapped {
            (value.get("schema"), value.get("payload"))
        } else {
            (&Value::Null, value)
        };
        let operation = match payload.get("op").text() {
            Some("c") => Operation::Insert,
            Some("u") => Operation::Update,
            Some("d") => Operation::Delete,
            Some("r") => Operation::Snapshot,
            Some("t") => Operation::Truncate,
            Some("m") => return Ok(None),
            None if changes_no_row(payload) => return Ok(None),
            _ => {
                return Err(
                    "not a change event: it needs op and source, so use no transform that flattens it",
                );
            }
        };
        match payload.get("source").get("table").text() {
            Some(_) => Ok(Some(Self { schema, payload, operation })),
            None => Err("source.table is missing"),
        }
    }

    fn source(&self, name: &str) -> Option<&'a str> {
        self.payload.get("source").get(name).text()
    }

    /// `SCHEMA.TABLE`, or `DATABASE.TABLE` where there are no schemas.
    pub fn table(&self) -> String {
        let within = self.source("schema").or(self.source("db")).unwrap_or_default();
        format!("{within}.{}", self.source("table").unwrap_or_default())
    }

    fn is_from_binlog(&self) -> bool {
        matches!(self.source("connector"), Some("mysql" | "mariadb"))
    }

    /// The place in the source's log. A snapshot has none, and sorts before any change. In a binlog, `row`
    /// orders the changes at one offset.
    fn position(&self, row: Option<&'a str>) -> Result<String, &'static str> {
        let digits = |text: Option<&'a str>| match self.operation {
            Operation::Snapshot => Ok(""),
            _ => text
                .filter(|text| !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit()))
                .ok_or(NO_POSITION),
        };
        let hexadecimal = |name| match (self.operation, self.source(name)) {
            (Operation::Snapshot, _) => Ok(0),
            (_, text) => text
                .and_then(|lsn| u128::from_str_radix(&lsn.replace(':', ""), 16).ok())
                .ok_or(NO_POSITION),
        };
        Ok(match self.source("connector") {
            Some("postgresql") => sequence(&[(digits(self.source("lsn"))?, 20)]),
            _ if self.is_from_binlog() => {
                let file = digits(self.source("file").and_then(|file| file.rsplit('.').next()))?;
                sequence(&[(file, 10), (digits(self.source("pos"))?, 20), (digits(row)?, 10)])
            }
            Some("sqlserver") => {
                let (commit, change) = (
                    hexadecimal("commit_lsn")?.to_string(),
                    hexadecimal("change_lsn")?.to_string(),
                );
                sequence(&[
                    (&commit, 25),
                    (&change, 25),
                    (digits(self.source("event_serial_no"))?, 10),
                ])
            }
            _ => return Err(NO_POSITION),
        })
    }

    /// The change without its rows: its `seq`, and what makes it the same change when it is sent again.
    fn identify(&self, mapping: &Mapping) -> Result<Change, &'static str> {
        let (name, database, table) = (self.source("name"), self.source("db"), self.table());
        let rows = [self.payload.get("before"), self.payload.get("after")];
        let position = self.position(self.source("row"))?;
        let change = |identity, seq| Change::new(identity, self.operation, seq, Row::new());
        // Several rows can share a position, as in a snapshot or a COPY, so the rows count too.
        let id = digest_of(&(name, database, &table, &position, self.operation, rows))?;
        if !self.is_from_binlog() || self.operation == Operation::Snapshot {
            return Ok(change(Identity::of(id), position));
        }

        // In a compressed transaction, even one row's changes can share a position.
        let key = rows.into_iter().rev().find_map(Value::fields).map(|row| mapping.key_values(row));
        let of_row = digest_of(&(name, database, &table, &position, &key))?;
        Ok(match self.payload.get("transaction").get("total_order").text() {
            Some(order) => {
                let seq = self.position(Some(order))?;
                let identity =
                    Identity { id: digest_of(&(id, &seq))?, former_id: Some(id), if_reused: None };
                Change { unnumbered: Some((of_row, position)), ..change(identity, seq) }
            }
            None if key.as_ref().is_none_or(Vec::is_empty) => change(Identity::of(id), position),
            // Nothing orders them then. With the row's key as the identity, the second is noticed.
            None => {
                let tie = "another change of this row has the same position, so their order is unknown; \
                           set provide.transaction.metadata=true";
                change(Identity { id: of_row, former_id: Some(id), if_reused: Some(tie) }, position)
            }
        })
    }

    pub fn change(&self, mapping: &Mapping) -> Result<Change, &'static str> {
        let change = self.identify(mapping)?;
        Ok(match Images::new(self.schema, self.payload, self.operation, mapping).read() {
            Ok((old, new)) => Change { old, new, ..change },
            Err(flaw) => {
                // Only so that the record of what was set aside can name the row.
                let row = self.payload.get("after").fields().into_iter().flatten();
                let key = row.filter(|(name, _)| mapping.is_key(name));
                let key = key.map(|(name, value)| (name.clone(), value.clone())).collect();
                Change { key, flaw: Some(flaw), ..change }
            }
        })
    }
}
