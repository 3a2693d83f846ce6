//! Published lists. A request stores a version; the reconciler makes jobs of its changes, and once
//! those are final it writes the head.

mod blobs;
mod publish;
mod record;
mod registry;
mod restore;
mod serve;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use l1w_dataset::{Malformed, Refusal};
use l1w_engine::{Engine, Error, Rejection};
use l1w_tenants::OverLimit;
pub use registry::{Registered, Registry};
pub use serve::{DatasetState, Download};
pub use write::DatasetEdit;

/// One deployment's datasets.
pub struct Datasets {
    engine: Arc<Engine>,
    /// By the network's name. A chain without contracts has none.
    registries: BTreeMap<String, Arc<dyn Registry>>,
    /// Spares the writers of one process from racing each other for a version.
    write_locks: [tokio::sync::Mutex<()>; 16],
}

impl Datasets {
    pub fn new(engine: Arc<Engine>, registries: BTreeMap<String, Arc<dyn Registry>>) -> Self {
        Self { engine, registries, write_locks: Default::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DatasetError {
    #[error(transparent)]
    Invalid(#[from] Refusal),
    #[error("this name belongs to another tenant on this network; pick another")]
    Taken,
    #[error("this network has no registry of datasets, and none can be deployed on it")]
    Unsupported,
    #[error(
        "the dataset has changed since this draft was begun, or the draft is unknown; begin again"
    )]
    StaleDraft,
    #[error("a draft holds at most {} requests", write::MAX_DRAFT_STEPS)]
    DraftTooLong,
    #[error(
        "this stack lacks the dataset's published pages, as after a restore, so it is empty; push it whole, or name its hash as the base"
    )]
    Emptied,
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

impl From<Error> for DatasetError {
    fn from(error: Error) -> Self {
        Self::Rejected(error.into())
    }
}

impl From<OverLimit> for DatasetError {
    fn from(why: OverLimit) -> Self {
        Self::Rejected(why.into())
    }
}

impl From<Malformed> for DatasetError {
    fn from(why: Malformed) -> Self {
        blobs::damaged(why).into()
    }
}
