//! The steps of the protocol on one lane.

mod backlog;
mod context;
mod cut;
mod empty;
mod facts;
mod foreign;
mod plan;
mod push;
mod seal;
mod settle;
mod sign;
mod watch;

use std::sync::Arc;

pub use backlog::Backlog;
use bytes::Bytes;
pub use facts::{Facts, Gate};
pub use plan::{Step, age};

use crate::model::{Batch, BatchId, Cargo, LaneId, LaneRecord, LaneReport, Reason, Stake, Stored};
use crate::ports::{Call, Chain, Estimate, Written};
use crate::records::{CONFLICT_RETRIES, Records};
use crate::{Engine, Error, Lane, Network, Result};

pub struct LaneRun<'a> {
    pub engine: &'a Engine,
    pub network: &'a Network,
    pub lane: &'a Lane,
    pub id: LaneId,
    /// The network's lanes, this one included.
    pub all: Arc<[LaneId]>,
}

impl LaneRun<'_> {
    pub fn records(&self) -> Records<'_> {
        self.engine.records()
    }

    pub fn chain(&self) -> &dyn Chain {
        &*self.network.chain
    }

    pub fn new_batch_id(&self) -> BatchId {
        BatchId(self.engine.host.random_id())
    }

    pub async fn stored_lane(&self) -> Result<Option<Stored<LaneRecord>>> {
        self.records().get(&LaneRecord::key_of(&self.id)).await
    }

    /// Writes `batch` and `change` to the lane, both or neither. The batch must be at the version
    /// that was read; the lane may have moved on, if `change` still returns true for it.
    pub async fn commit(
        &self,
        batch: &mut Stored<Batch>,
        lane: &mut Stored<LaneRecord>,
        change: impl Fn(&mut LaneRecord) -> bool,
    ) -> Result<()> {
        for _ in 0..CONFLICT_RETRIES {
            let mut changed = lane.clone();
            if !change(&mut changed) {
                break;
            }
            match self.records().save_both(batch, &mut changed).await? {
                Written::Yes => {
                    *lane = changed;
                    return Ok(());
                }
                Written::Stale(0) => break,
                Written::Stale(_) => {
                    *lane = self.records().require(&LaneRecord::key_of(&self.id)).await?;
                }
            }
        }
        Err(Error::Overtaken)
    }

    pub fn call_to_self(&self, data: Bytes) -> Call {
        Call { to: self.id.sender.clone(), value: 0, data }
    }

    /// Before any coins are chosen.
    pub async fn estimate(&self, call: &Call) -> Result<Estimate> {
        self.chain().estimate(&self.id.sender, call, &Stake::default()).await
    }

    pub async fn call_for(&self, batch: BatchId, cargo: &Cargo) -> Result<Call> {
        Ok(match cargo {
            Cargo::Empty => self.call_to_self(Bytes::new()),
            Cargo::Transfer { to, value } => {
                Call { to: to.clone(), value: *value, data: Bytes::new() }
            }
            Cargo::Contract { to, data } => {
                Call { to: to.clone(), value: 0, data: data.clone().into() }
            }
            Cargo::Frame { digest, .. } => {
                let key = Batch::frame_key(batch, *digest);
                let data = self.records().blob(key.clone()).await?;
                if Cargo::frame(&data) != *cargo {
                    return Err(Error::Corrupt(format!("{key} does not match its digest")));
                }
                self.call_to_self(data)
            }
        })
    }

    /// Tells status reads why the lane cannot send.
    pub async fn report(&self, blocked: Option<Reason>) -> Result<()> {
        let stored = self.records().get(&LaneReport::key_of(&self.id)).await?;
        let mut report = stored
            .unwrap_or_else(|| Stored::new(LaneReport { id: self.id.clone(), blocked: None }));
        if report.blocked != blocked {
            tracing::info!(lane = %self.id, ?blocked, "lane changed state");
            report.blocked = blocked;
            self.records().save(&mut report).await?;
        }
        Ok(())
    }
}
