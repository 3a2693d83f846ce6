//! What is stored beside lanes and batches, which `l1w-sender` defines. These shapes are a released
//! format: see `docs/storage.md`.

mod ids;
mod job;
pub mod keys;
mod members;
mod network;
mod plan;
mod report;

pub use ids::{JobId, Source};
pub use job::{Claim, Confirmation, Job, JobState, Origin};
pub use l1w_chain::{Address, Cost, Digest, Hash, Wei};
pub use l1w_sender::{Batch, BatchId, LaneId, LaneRecord, Millis, Moments, Reason, Role};
pub use l1w_tenants::Tenant;
pub(crate) use members::{Members, share};
pub use network::NetworkRecord;
pub use plan::{Candidate, Plan};
pub use report::{BatchReport, Blockage, LaneReport};
