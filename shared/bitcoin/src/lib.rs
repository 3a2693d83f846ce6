//! Bitcoin: the engine's chain, and the archive that readers use. `docs/bitcoin.md` gives the design.

mod archive;
mod blocks;
mod carrier;
mod chain;
mod coins;
mod follow;
mod node;
mod send;
mod spend;
mod units;

pub use archive::BitcoinArchive;
pub use bitcoin::Network;
pub use chain::BitcoinChain;
pub use node::Nodes;
pub use units::{
    chain_id, format_amount, format_price, network_of, parse_address, parse_amount, parse_price,
};

/// How deep a final block is, unless the settings say otherwise.
pub const CONFIRMATIONS: u64 = 6;
/// A frame of this size, with its commit transaction, stays within a standard transaction's weight and a
/// cluster's 101,000 vbytes.
pub const MAX_FRAME_BYTES: usize = 288 << 10;
