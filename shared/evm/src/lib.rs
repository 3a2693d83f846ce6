//! Ethereum and its rollups: the engine's chain, and the archive that readers use.

mod amount;
mod archive;
mod chain;
mod completeness;
mod history;
mod node;
mod registry;
mod send_errors;
mod settle;
mod transaction;
mod turns;
mod types;

pub use amount::{format_amount, format_price, parse_amount};
pub use archive::EvmArchive;
pub use chain::{EvmChain, L1Fee};
pub use node::Nodes;
pub use registry::{REGISTRY_CODE, registry_address};
pub use types::parse_address;
