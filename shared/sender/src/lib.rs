//! The rules by which one lane, which is one key on one chain, gets each batch into a final block
//! exactly once. `docs/guarantees.md` gives the argument, in the order of [`decide`].
//!
//! This crate does no I/O and reads no clock. A driver repeats three steps:
//!
//! 1. It reads the stored [`Lane`], and asks a node for a [`ChainView`].
//! 2. [`decide`] says what to do. Answers from nodes go into the view.
//! 3. [`apply`] changes the lane by an [`Event`], or refuses. The driver stores the result on
//!    condition that nobody else has written since it read.

mod action;
mod apply;
mod blob_pricing;
mod decide;
mod event;
mod fees;
pub mod format3;
pub mod limits;
mod model;
mod pricing;
pub mod recovery;
mod reindex;
mod situation;
mod view;
mod watch;

pub use action::{Action, Reason, Replacement, Wait};
pub use apply::{Conflict, apply};
pub use blob_pricing::GAS_PER_BLOB;
pub use decide::{Load, decide, hold_back};
pub use event::{BatchEvent, ContextUse, Event, Outcome, Purpose, Restore};
pub use fees::{Allowance, Estimate, opening_fees};
pub use model::*;
pub use situation::{Caps, Policy, Restriction, Situation};
pub use view::{
    Answers, Backlog, ChainView, Market, NonceAnswers, NoncesUsed, SendOutcome, Settlement,
};
pub use watch::{Awaits, CALLS_A_BATCH, Due, Glance, IDLE_CALLS_A_DAY, Watch};
