//! What is stored. These shapes are a released format: see `docs/storage.md`.

mod batch;
mod ids;
mod job;
mod lane;
mod network;
mod part;
mod plan;
mod purse;

use std::ops::{Deref, DerefMut};

pub use batch::{Anchors, Batch, BatchReport, BatchSummary, Excluded, Moments, Phase};
pub use ids::{Address, BatchId, Digest, Hash, JobId, LaneId, Millis, Source, Tenant, Wei};
pub use job::{Claim, Cost, Job, JobState, Origin, Stamp};
pub use lane::{ForeignSearch, Halt, LaneRecord, LaneReport, Opened, Role, Witnesses};
pub use network::{NetworkRecord, Reason};
pub use part::{
    Attempt, Cargo, Envelope, Fees, Inclusion, Live, NonceSearch, Part, Progress, Signed,
};
pub use plan::{Candidate, Plan};
pub use purse::{Coin, Hold, Prelude, Purse, Stake};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ports::Listing;

/// A document that is always written whole, on condition that its version is the one read.
pub trait Record: Serialize + DeserializeOwned + Send + Sync {
    fn key(&self) -> String;

    /// Where the index shows this record, if anywhere.
    fn listing(&self) -> Option<Listing> {
        None
    }
}

/// A record and the version at which it was read; 0 if it is not stored yet.
#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub version: u64,
    pub value: T,
}

impl<T> Stored<T> {
    pub fn new(value: T) -> Self {
        Self { version: 0, value }
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Stored<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
