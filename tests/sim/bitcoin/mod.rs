//! A model of Bitcoin, for the same world and the same invariants.

mod chain;
mod faults;
mod node;

pub use chain::script_of;
pub use chain::{Block, CONFIRMATIONS, Chain};
pub use node::serve;
