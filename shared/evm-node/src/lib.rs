//! Reads Ethereum and its rollups from a node. Readers and the writer share it, and it holds nothing of
//! the writer: no keys, no store.

mod archive;
mod blob_sources;
mod completeness;
mod history;
mod node;
pub mod registry;
mod types;

pub use archive::EvmArchive;
pub use blob_sources::{BeaconNode, BlobCopy};
pub use history::History;
pub use node::{Node, Nodes};
pub use types::{Block, Transaction, from_address, parse_address, to_address, to_hash};
