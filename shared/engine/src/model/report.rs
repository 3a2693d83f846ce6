//! What is stored for people to look at. Nothing is decided by it.

use l1w_records::Record;
use serde::{Deserialize, Serialize};

use super::{Batch, Cost, Hash, LaneId, Members, Millis, Reason};

/// A batch of jobs. The index shows this once the batch is done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchReport {
    pub opened_at: Millis,
    pub jobs: usize,
    pub tx_hash: Option<Hash>,
    pub block: Option<u64>,
    /// Once it is final.
    pub cost: Option<Cost>,
    pub gas_unbatched: u64,
}

impl BatchReport {
    /// None unless the batch is sealed, and holds jobs.
    pub fn of(batch: &Batch) -> Option<Self> {
        let members = Members::of(batch).filter(|_| batch.candidates > 0)?;
        Some(Self {
            opened_at: batch.opened_at,
            jobs: members.count(),
            tx_hash: batch.parts().first()?.whereabouts().map(|(hash, _)| hash.clone()),
            block: batch.parts().last()?.whereabouts().and_then(|(_, block)| block),
            cost: members.cost(),
            gas_unbatched: batch.sealed()?.gas_unbatched,
        })
    }
}

/// Why a lane holds jobs back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blockage {
    pub reason: Reason,
    /// Waiting jobs that are smaller than this, and jobs in batches, are not held. 0 if all are.
    pub from_bytes: usize,
}

impl From<Reason> for Blockage {
    fn from(reason: Reason) -> Self {
        Self { reason, from_bytes: 0 }
    }
}

impl Blockage {
    /// `size` is that of a waiting job, and 0 for a job in a batch.
    pub fn reason_for(self, size: usize) -> Option<Reason> {
        (size >= self.from_bytes).then_some(self.reason)
    }
}

/// Why a lane last could not send.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneReport {
    id: LaneId,
    blocked: Option<Reason>,
    #[serde(default)]
    from_bytes: usize,
}

impl LaneReport {
    pub fn key_of(id: &LaneId) -> String {
        format!("report#{id}")
    }

    pub fn new(id: LaneId, blockage: Option<Blockage>) -> Self {
        let from_bytes = blockage.map_or(0, |blockage| blockage.from_bytes);
        Self { id, blocked: blockage.map(|blockage| blockage.reason), from_bytes }
    }

    pub fn blockage(&self) -> Option<Blockage> {
        self.blocked.map(|reason| Blockage { reason, from_bytes: self.from_bytes })
    }
}

impl Record for LaneReport {
    fn key(&self) -> String {
        Self::key_of(&self.id)
    }
}
