use std::collections::{BTreeMap, BTreeSet};

use l1w_engine::model::Digest;
use serde::{Deserialize, Serialize};

use crate::{Row, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Insert,
    Update,
    Delete,
    /// A row that was there before capture began.
    Snapshot,
    /// Every row whose last event has a lower `seq` is gone.
    Truncate,
}

/// What else a column may hold, where its source could not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Possibility {
    Null,
    /// What it held before the change.
    Unchanged,
    /// Only in an old image, so it is never published.
    Anything,
}

pub type Doubts = BTreeMap<String, BTreeSet<Possibility>>;

/// A row before or after a change.
#[derive(Clone, Default)]
pub struct Image {
    pub row: Row,
    /// A column that is named here holds either its value in `row`, if it has one, or one of these.
    pub doubts: Doubts,
}

impl From<Row> for Image {
    fn from(row: Row) -> Self {
        Self { row, doubts: Doubts::new() }
    }
}

impl Image {
    pub fn doubt(&mut self, column: &str, possibility: Possibility) {
        self.doubts.entry(column.into()).or_default().insert(possibility);
    }

    pub fn known(&self, column: &str) -> Option<&Value> {
        self.row.get(column).filter(|_| !self.doubts.contains_key(column))
    }
}

/// What makes a change that is reported again the same change.
#[derive(Clone, Copy)]
pub struct Identity {
    pub id: Digest,
    /// The id under which release 0.2.0 published it, if that differs.
    pub former_id: Option<Digest>,
    /// Where two changes may share `id`: why the second is set aside.
    pub if_reused: Option<&'static str>,
}

impl Identity {
    pub fn of(id: Digest) -> Self {
        Self { id, former_id: None, if_reused: None }
    }
}

/// A change as its source reports it, with everything that must not be published still in it.
#[derive(Clone)]
pub struct Change {
    pub identity: Identity,
    pub operation: Operation,
    pub seq: String,
    /// The table's own key, if the source names it.
    pub key: Row,
    pub old: Option<Image>,
    pub new: Option<Image>,
    /// Why its source's report cannot be believed.
    pub flaw: Option<String>,
    /// The id and `seq` that it had, if it was reported before its source began to number such changes.
    pub unnumbered: Option<(Digest, String)>,
}

impl Change {
    pub fn new(identity: Identity, operation: Operation, seq: String, key: Row) -> Self {
        Self { identity, operation, seq, key, old: None, new: None, flaw: None, unnumbered: None }
    }
}

/// What goes on chain. Its fields are in sorted order, as canonical JSON demands.
#[derive(Serialize)]
pub struct Event<'a> {
    pub key: Row,
    pub new: Option<Row>,
    pub old: Option<Row>,
    pub op: Operation,
    pub seq: &'a str,
    pub table: &'a str,
    #[serde(skip_serializing_if = "Doubts::is_empty")]
    pub unknown: Doubts,
    pub v: u8,
}

impl<'a> Event<'a> {
    pub fn new(table: &'a str, seq: &'a str, op: Operation) -> Self {
        Self { key: Row::new(), new: None, old: None, op, seq, table, unknown: Doubts::new(), v: 1 }
    }

    /// A reader of version 1 would misread `unknown`, so an event that has it is of version 2.
    pub fn with_new(self, Image { row, doubts }: Image) -> Self {
        Self { new: Some(row), v: if doubts.is_empty() { 1 } else { 2 }, unknown: doubts, ..self }
    }

    /// Only what its owner can write again from the row, since an anchored event is kept nowhere.
    pub fn for_an_anchor(self) -> Result<Self, String> {
        let mut new = self.new;
        for (column, possibilities) in self.unknown {
            let Some(row) = new.as_mut().filter(|row| !row.contains_key(&column)) else { continue };
            if possibilities.contains(&Possibility::Unchanged) {
                return Err(format!("the source left out {column}; set REPLICA IDENTITY FULL"));
            }
            row.insert(column, Value::Null);
        }
        Ok(Self { key: self.key, new, ..Self::new(self.table, "", self.op) })
    }
}

/// Joins numbers, each padded to its width, so that text order is numeric order.
pub fn sequence(fields: &[(&str, usize)]) -> String {
    fields.iter().map(|(digits, width)| format!("{digits:0>width$}")).collect()
}
