//! Accepts jobs, and drives each lane's state machine, which is `l1w-sender`, against a store and a chain.
//! `docs/guarantees.md` says why each job lands exactly once.
//!
//! [`model`] is what is stored, [`ports`] is the outside world, and [`Engine`] is the way in. Any call may
//! die at any await, and any number may run at once.

mod blob_store;
mod config;
mod engine;
mod health;
mod intake;
mod lane;
pub mod limits;
pub mod model;
mod operate;
mod overview;
mod pins;
pub mod ports;
mod reconcile;
mod recover;
mod requests;
mod retention;
mod ring;
mod work;

pub use config::{LaneConfig, Network};
pub use engine::Engine;
pub use health::LaneHealth;
pub use intake::{
    Accepted, JobFilter, JobPage, JobView, Quote, Refusal, Rejection, Scoping, SetAside, Status,
    Submission,
};
pub use l1w_format::{Entry, Kind, Mode};
pub use l1w_records::{Error, Result};
pub use l1w_sender::Caps;
pub use lane::{LaneDriver, Looking};
pub use operate::{LaneState, Withdrawal};
pub use overview::LaneOverview;
pub use reconcile::{LaneTask, TaskReport};
pub use recover::{BlobReader, Recovery};
pub use ring::{Arrival, Doorbell, ring};
