//! Ethereum and its rollups, as the chain that the engine writes to.

mod amount;
mod chain;
mod estimate;
mod history;
mod registry;
mod send_errors;
mod settle;
mod transaction;

pub use amount::{format_amount, format_price, parse_amount};
pub use chain::EvmChain;
pub use estimate::L1Fee;
