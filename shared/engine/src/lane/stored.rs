//! Reads and writes lanes and batches as rows, in whichever format they were stored.

use std::collections::{BTreeMap, BTreeSet};

use l1w_records::{FORMAT, Listing, Row, Stored, from_json, to_json};
use l1w_sender::{Lane, Phase, Summary, format3};
use serde::de::DeserializeOwned;

use crate::model::{Batch, BatchId, BatchReport, Blockage, LaneId, LaneRecord, LaneReport, keys};
use crate::{Engine, Error, Result};

/// How many batches that only await settling or confirming one pass reads. The rest wait for the next.
const MINED_BATCHES_AT_ONCE: usize = 128;
/// How often a lane is read again when its batches turn out to have changed meanwhile.
const READS: usize = 3;

/// Which of a lane's unfinished batches are read in full, and so acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// None; their totals are always known.
    Totals,
    /// Those that are open, or have unsigned parts.
    Unsigned,
    /// All but those that only await finality.
    Due,
    Everything,
}

/// A lane, with the versions at which it and its batches were read.
pub struct StoredLane {
    pub lane: Lane,
    pub version: u64,
    pub batch_versions: BTreeMap<BatchId, u64>,
    /// The batches that the record names and the table lacks.
    pub missing: Vec<BatchId>,
}

/// A node's count of mined nonces, and its finalized block.
#[derive(Clone, Copy, Default)]
pub struct Horizon {
    pub mined_nonce: u64,
    pub finalized: u64,
}

impl Scope {
    fn includes(self, batch: &Summary, horizon: Horizon) -> bool {
        match self {
            Self::Totals => false,
            Self::Unsigned => batch.is_open || batch.unsigned > 0,
            Self::Due => batch.mined.is_none_or(|(nonce, block)| {
                nonce >= horizon.mined_nonce || block <= horizon.finalized
            }),
            Self::Everything => true,
        }
    }
}

fn parse<T: DeserializeOwned, Old: DeserializeOwned + Into<T>>(row: Row) -> Result<Stored<T>> {
    let value = match row.format {
        ..=3 => from_json::<Old>(&row.key, row.doc.as_bytes())?.into(),
        _ => from_json(&row.key, row.doc.as_bytes())?,
    };
    Ok(Stored { version: row.version, value })
}

/// The row that writes a lane's record over the version that was read.
pub fn lane_row(record: &LaneRecord, read: u64) -> Result<Row> {
    let (key, doc) = (keys::lane(&record.id), to_json(record)?);
    Ok(Row { key, format: FORMAT, version: read + 1, doc, listing: None })
}

pub fn batch_row(batch: &Batch, read: u64) -> Result<Row> {
    let shown = match (&batch.phase, BatchReport::of(batch)) {
        (Phase::Done(_), None) => None,
        (Phase::Done(_), Some(report)) => {
            Some((keys::done_batches(&batch.lane), to_json(&report)?))
        }
        _ => Some((keys::unfinished_batches(&batch.lane), to_json(&batch.summary())?)),
    };
    let listing = shown.map(|(list, summary)| Listing { list, order: batch.opened_at, summary });
    let (key, doc) = (keys::batch(batch.id), to_json(batch)?);
    Ok(Row { key, format: FORMAT, version: read + 1, doc, listing })
}

impl Engine {
    pub async fn lane_records(&self, ids: &[LaneId]) -> Result<Vec<Option<Stored<LaneRecord>>>> {
        let rows = self.store.rows(&Vec::from_iter(ids.iter().map(keys::lane))).await?;
        rows.into_iter().map(|row| row.map(parse::<_, format3::LaneRecord>).transpose()).collect()
    }

    pub async fn lane_record(&self, id: &LaneId) -> Result<Option<Stored<LaneRecord>>> {
        Ok(self.lane_records(std::slice::from_ref(id)).await?.pop().flatten())
    }

    /// Those that exist.
    pub(crate) async fn batches(
        &self,
        ids: impl IntoIterator<Item = BatchId>,
    ) -> Result<Vec<Stored<Batch>>> {
        let rows = self.store.rows(&Vec::from_iter(ids.into_iter().map(keys::batch))).await?;
        rows.into_iter().flatten().map(parse::<_, format3::Batch>).collect()
    }

    pub async fn batch(&self, id: BatchId) -> Result<Option<Batch>> {
        Ok(self.batches([id]).await?.pop().map(|batch| batch.value))
    }

    /// Why a lane last could not send.
    pub async fn blockage(&self, id: &LaneId) -> Result<Option<Blockage>> {
        let report = self.records().get::<LaneReport>(&LaneReport::key_of(id)).await?;
        Ok(report.and_then(|report| report.blockage()))
    }

    /// A lane and all its unfinished batches, if it has a record.
    pub async fn lane(&self, id: &LaneId) -> Result<Option<Lane>> {
        self.lane_in(id, Scope::Everything).await
    }

    pub(crate) async fn lane_in(&self, id: &LaneId, scope: Scope) -> Result<Option<Lane>> {
        let Some(record) = self.lane_record(id).await? else { return Ok(None) };
        Ok(Some(self.read_lane(record, scope, Horizon::default()).await?.lane))
    }

    pub(super) async fn require_lane(&self, id: &LaneId) -> Result<Stored<LaneRecord>> {
        let missing = || Error::Corrupt(format!("{} is missing", keys::lane(id)));
        self.lane_record(id).await?.ok_or_else(missing)
    }

    pub(super) async fn read_lane(
        &self,
        record: Stored<LaneRecord>,
        scope: Scope,
        horizon: Horizon,
    ) -> Result<StoredLane> {
        let mut stored = self.read_batches(record, scope, horizon).await?;
        for _ in 1..READS {
            if stored.lane.is_consistent() || stored.lane.record.index_check.checksum.is_none() {
                break;
            }
            let record = self.require_lane(&stored.lane.record.id).await?;
            stored = self.read_batches(record, scope, horizon).await?;
        }
        Ok(stored)
    }

    async fn read_batches(
        &self,
        Stored { version, value: record }: Stored<LaneRecord>,
        scope: Scope,
        horizon: Horizon,
    ) -> Result<StoredLane> {
        let (mut listed, mut wanted) = (BTreeMap::new(), record.index_check.recent.clone());
        let (mut mined, mut due) = (0, BTreeSet::new());
        for item in self.records().list_all(&keys::unfinished_batches(&record.id)).await? {
            let not_a_batch = || Error::Corrupt(format!("{} is listed as a batch", item.key));
            let id = keys::batch_in(&item.key).ok_or_else(not_a_batch)?;
            // An earlier format's summary says too little.
            let Ok(summary) = from_json::<Summary>(&item.key, item.summary.as_bytes()) else {
                wanted.insert(id);
                continue;
            };
            listed.insert(id, summary);
            if scope.includes(&summary, horizon) {
                mined += usize::from(summary.mined.is_some() && scope == Scope::Due);
                due.extend(
                    (summary.mined.is_none() || mined <= MINED_BATCHES_AT_ONCE).then_some(id),
                );
            }
        }
        let batches = self.batches(&wanted | &due).await?;
        let batch_versions: BTreeMap<_, _> =
            batches.iter().map(|batch| (batch.id, batch.version)).collect();
        let missing = wanted.into_iter().filter(|id| !batch_versions.contains_key(id)).collect();
        let batches = batches.into_iter().map(|batch| batch.value).collect();
        let mut lane = Lane::new(record, listed, batches);
        lane.batches.retain(|batch| batch.summary().is_some_and(|it| scope.includes(&it, horizon)));
        Ok(StoredLane { lane, version, batch_versions, missing })
    }
}
