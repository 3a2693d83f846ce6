//! Reads payloads back with nothing but a node. The chain is hostile: what cannot be read is
//! reported and skipped, in fixed memory.

mod archive;
mod extract;
mod join;
mod look_back;
mod scan;
mod verify;

pub use archive::{Archive, Walk};
pub use extract::Extraction;
pub use join::{Finding, ReadBatch};
pub use scan::SenderScan;
pub use verify::{Disproof, Verified, verify};
