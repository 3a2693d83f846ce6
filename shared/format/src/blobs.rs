//! A stream in EIP-4844 blobs, and the root by which its payloads are checked.

use sha2::{Digest, Sha256};

use crate::anchor::{Node, root_and_path};
use crate::{Entry, FormatError, Kind};

pub const BLOB_BYTES: usize = 1 << 17;
/// In one transaction.
pub const MAX_BLOBS: usize = 6;

/// A field element must be below a prime of 255 bits, so its first byte is left zero.
const ELEMENT_BYTES: usize = 32;
const USED_BYTES: usize = BLOB_BYTES / ELEMENT_BYTES * (ELEMENT_BYTES - 1);
const LENGTH_BYTES: usize = size_of::<u32>();
/// An anchor's leaf is tagged 0, and an inner node 1.
const LEAF: u8 = 2;

/// The longest stream that so many blobs hold.
pub const fn capacity(blobs: usize) -> usize {
    (blobs * USED_BYTES).saturating_sub(LENGTH_BYTES)
}

/// How many blobs a stream needs.
pub const fn count(stream_bytes: usize) -> usize {
    (LENGTH_BYTES + stream_bytes).div_ceil(USED_BYTES)
}

pub fn fill(stream: &[u8]) -> Vec<Vec<u8>> {
    let blob = |share: &[u8]| {
        let mut blob = vec![0; BLOB_BYTES];
        for (element, bytes) in blob.chunks_mut(ELEMENT_BYTES).zip(share.chunks(ELEMENT_BYTES - 1))
        {
            element[1..=bytes.len()].copy_from_slice(bytes);
        }
        blob
    };
    [&(stream.len() as u32).to_be_bytes(), stream].concat().chunks(USED_BYTES).map(blob).collect()
}

pub fn stream_in(blobs: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, FormatError> {
    if blobs.iter().any(|blob| blob.as_ref().len() != BLOB_BYTES) {
        return Err(FormatError::Damaged("a blob is not 128 KiB"));
    }
    let elements = blobs.iter().flat_map(|blob| blob.as_ref().chunks(ELEMENT_BYTES));
    let used = Vec::from_iter(elements.flat_map(|element| &element[1..]).copied());
    let (length, rest) = used.split_first_chunk().ok_or(FormatError::Truncated)?;
    Ok(rest.get(..u32::from_be_bytes(*length) as usize).ok_or(FormatError::Truncated)?.into())
}

/// `index` is the payload's place in its batch, and `sha256` is of its bytes.
pub fn leaf(kind: Kind, index: usize, sha256: &Node) -> Node {
    let tagged = Sha256::new().chain_update([LEAF, kind as u8]);
    tagged.chain_update((index as u64).to_be_bytes()).chain_update(sha256).finalize().into()
}

pub fn leaves(entries: &[Entry]) -> Vec<Node> {
    let of = |(index, entry): (usize, &Entry)| {
        leaf(entry.kind, index, &Sha256::digest(&entry.data).into())
    };
    entries.iter().enumerate().map(of).collect()
}

/// The payloads of blobs from any source, if they are the very ones that `root` stands for.
pub fn open(blobs: &[impl AsRef<[u8]>], root: Node) -> Result<Vec<Entry>, FormatError> {
    let entries = crate::decode(&stream_in(blobs)?, None)?;
    match root_and_path(&leaves(&entries), 0) {
        Some((found, _)) if found == root => Ok(entries),
        _ => Err(FormatError::Damaged("its payloads do not lead to the root")),
    }
}
