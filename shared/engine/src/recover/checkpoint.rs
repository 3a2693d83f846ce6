//! How far a recovery has got. The network's record names it, so only one caller can move it on.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use l1w_format::Place;
use l1w_records::{Row, Stored, from_json, to_json};
use serde::{Deserialize, Serialize};

use crate::model::{Address, Confirmation, Hash, JobId, NetworkRecord};
use crate::ports::HistoryCursor;
use crate::{Engine, Network, Result};

/// Few enough that they fit one blob, even with the most parts that a batch can have.
const PART_NAMES_PER_BLOB: usize = 512;
const BLOB_BYTES: usize = 380_000;

/// A job, and where recovery found it.
pub type Match = (JobId, Confirmation);

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    matched: usize,
    lanes: BTreeMap<Address, LaneProgress>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LaneProgress {
    pub cursor: Option<HistoryCursor>,
    /// The parts of batches whose other parts have not been read yet.
    pub loose_parts: Vec<(Hash, Place)>,
}

pub struct Checkpoint<'a> {
    engine: &'a Engine,
    network: Stored<NetworkRecord>,
    progress: Progress,
    /// False if a release that decided all matches at once left them to be applied.
    pub needs_history: bool,
}

impl<'a> Checkpoint<'a> {
    pub async fn read(engine: &'a Engine, network: &Network) -> Result<Self> {
        let network = engine.network_record(network).await?;
        let progress = match &network.recovery {
            Some(keys) => {
                let pieces =
                    try_join_all(keys.iter().map(|key| engine.records().blob(key.clone())));
                from_json("a recovery's progress", &pieces.await?.concat())?
            }
            None => Progress::default(),
        };
        let needs_history = network.recovery.is_some() || network.matches.is_none();
        Ok(Self { engine, network, progress, needs_history })
    }

    pub fn matched(&self) -> usize {
        self.progress.matched
    }

    pub fn of_lane(&self, sender: &Address) -> Option<&LaneProgress> {
        self.progress.lanes.get(sender)
    }

    /// Matches are stored before any job is confirmed: deciding again after that would use a payload twice.
    pub async fn advance(
        &mut self,
        sender: &Address,
        lane: LaneProgress,
        matches: &[Match],
    ) -> Result<()> {
        let records = self.engine.records();
        let most_parts = matches.iter().map(|(_, found)| found.tx_hashes.len()).max().unwrap_or(1);
        let mut blobs = Vec::new();
        for chunk in matches.chunks(PART_NAMES_PER_BLOB.div_ceil(most_parts)) {
            blobs.push((format!("matches#{}", records.host.random_id()), to_json(&chunk)?.into()));
        }
        self.network.matches = Some(blobs.iter().map(|(key, _)| key.clone()).collect());
        self.progress.matched += matches.len();
        self.progress.lanes.insert(sender.clone(), lane);
        let mut keys = Vec::new();
        for piece in to_json(&self.progress)?.as_bytes().chunks(BLOB_BYTES) {
            let key = format!("recovery#{}", records.host.random_id());
            blobs.push((key.clone(), piece.to_vec().into()));
            keys.push(key);
        }
        self.network.recovery = Some(keys);
        records.store.put_blobs(blobs).await?;
        records.save_first(&mut self.network).await?;
        self.confirm_matches().await
    }

    /// Confirms the jobs that were matched last. It is safe to repeat.
    pub async fn confirm_matches(&mut self) -> Result<()> {
        for key in self.network.matches.iter().flatten() {
            let matches: Vec<Match> =
                from_json(key, &self.engine.records().blob(key.clone()).await?)?;
            self.engine.store.confirm(&matches).await?;
            self.engine.expire_payloads(&Vec::from_iter(matches.iter().map(|(id, _)| *id))).await?;
            self.progress.matched += if self.needs_history { 0 } else { matches.len() };
        }
        Ok(())
    }

    /// The row that ends the recovery, in the table of this identity.
    pub fn into_last_row(mut self, table: String) -> Result<Row> {
        (self.network.matches, self.network.recovery, self.network.table) = (None, None, table);
        self.network.next_row()
    }
}
