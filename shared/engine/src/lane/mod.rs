//! The one driver of a lane's state machine. It observes (`observe`), asks `l1w_sender::decide` what to do
//! and does it (`pass`), and stores each change before anything depends on it (`commit`).

mod backlog;
mod blob_batch;
mod commit;
mod confirm;
mod context;
mod encode;
mod observe;
mod open;
mod open_blobs;
mod pass;
mod reindex;
mod round;
mod seal;
mod sign;
mod stored;
mod turns;
mod waiting;

use std::sync::Arc;

pub use backlog::Backlog;
pub(crate) use blob_batch::{Offered, payload_bytes};
use bytes::Bytes;
use l1w_chain::Call;
use l1w_records::{Records, Stored};
use l1w_sender::Estimate;
pub use pass::Pass;
pub(crate) use reindex::LATELY_DONE;
pub use round::{LastLook, Looking};
pub use stored::Scope;
pub(crate) use stored::batch_row;

use crate::model::{BatchId, Blockage, LaneId, LaneReport};
use crate::ports::Chain;
use crate::{Engine, LaneConfig, Network, Result};

pub struct LaneDriver<'a> {
    pub engine: &'a Engine,
    pub network: &'a Network,
    pub id: LaneId,
    pub(crate) config: &'a LaneConfig,
    /// The network's lanes, this one included.
    pub(crate) all: Arc<[LaneId]>,
}

impl LaneDriver<'_> {
    pub(crate) fn records(&self) -> &Records {
        self.engine.records()
    }

    pub(crate) fn chain(&self) -> &dyn Chain {
        &*self.network.chain
    }

    pub(crate) fn call_to_self(&self, data: Bytes) -> Call {
        Call { to: self.id.sender.clone(), value: 0, data }
    }

    /// For a transaction to the lane itself, before any coins are chosen. None if nodes will not run it.
    pub(crate) async fn estimate(&self, data: Bytes) -> Result<Option<Estimate>> {
        self.chain().estimate(&self.id.sender, &self.call_to_self(data), None).await
    }

    /// The chain's least gas for such a transaction, for when nodes give no estimate.
    pub(crate) async fn floor(&self, data: &[u8]) -> Result<Estimate> {
        Ok(Estimate::of_gas(self.chain().data_price(&self.id.sender).await?.gas(data)))
    }

    pub(crate) async fn estimate_or_floor(&self, data: Bytes) -> Result<Estimate> {
        match self.estimate(data.clone()).await? {
            Some(estimate) => Ok(estimate),
            None => self.floor(&data).await,
        }
    }

    pub fn new_batch_id(&self) -> BatchId {
        BatchId(self.records().host.random_id())
    }

    /// Tells status reads, `l1w doctor` and the log why the lane holds jobs back.
    pub(crate) async fn report(&self, blockage: Option<Blockage>) -> Result<()> {
        let stored = self.records().get::<LaneReport>(&LaneReport::key_of(&self.id)).await?;
        if stored.as_ref().and_then(|report| report.blockage()) == blockage {
            return Ok(());
        }
        match blockage {
            Some(Blockage { reason, .. }) => {
                tracing::warn!(lane = %self.id, reason = reason.name(), "the lane holds jobs back")
            }
            None => tracing::info!(lane = %self.id, "the lane sends again"),
        }
        let version = stored.map_or(0, |stored| stored.version);
        let value = LaneReport::new(self.id.clone(), blockage);
        self.records().save(&mut Stored { version, value }).await.map(drop)
    }
}
