//! Reads payloads back with a node and, for blobs, any source of them. The chain is hostile: what cannot
//! be read is reported and skipped, in fixed memory.

mod archive;
mod blobs;
mod extract;
mod join;
mod look_back;
mod scan;
mod verify;

pub use archive::{Archive, Walk};
pub use blobs::{BlobSource, Blobs};
pub use extract::Extraction;
pub use join::{Finding, ReadBatch};
pub use scan::SenderScan;
pub use verify::{Disproof, Verified, verify};
