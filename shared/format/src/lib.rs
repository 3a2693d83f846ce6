//! What L1 Writer puts on chain, as `docs/format.md` specifies it.
//!
//! Payloads are laid out in a *body*, a codec turns the body into a *stream*, and the stream is
//! cut into *frames*, one for each transaction, or spread over one transaction's blobs. This crate
//! does no I/O and trusts no input.

pub mod anchor;
mod assemble;
pub mod blobs;
mod body;
mod codec;
mod context;
mod entry;
mod error;
mod frame;
mod library;
mod pack;
mod price;
pub mod receipt;
mod stream;
mod varint;

pub use assemble::{Assembled, Assembler, Incomplete};
pub use codec::brotli;
pub use context::{Context, Place, lay_out};
pub use entry::{Carrier, Entry, Kind, Mode};
pub use error::FormatError;
pub use frame::{
    FRAME_OVERHEAD, Frame, Root, StreamId, cut, cut_with_anchors, frame_of_blobs, is_frame, slice,
};
pub use library::Library;
pub use pack::{Draft, Packed, Packing, pack};
pub use price::DataPrice;
pub use stream::decode;

/// The most that a stream, or the body it decodes to, may hold.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// The most transactions that carry one batch.
pub const MAX_PARTS: usize = 1024;
/// The most payloads in one batch.
pub const MAX_ENTRIES: usize = 1 << 16;
/// The most earlier transactions, and bytes of them, that opening one batch may need.
pub const MAX_CONTEXT_BATCHES: usize = 64;
pub const MAX_CONTEXT_BYTES: usize = 4 << 20;
