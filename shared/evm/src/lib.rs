//! Ethereum and its rollups, as the chain that the engine writes to.

mod amount;
mod chain;
mod data_price;
mod estimate;
mod history;
mod kzg;
mod registry;
mod send_errors;
mod settle;
mod transaction;
mod view;

pub use amount::{format_amount, format_price, parse_amount};
pub use chain::EvmChain;
pub use estimate::{L1Fee, estimate};
pub use kzg::Prover;
