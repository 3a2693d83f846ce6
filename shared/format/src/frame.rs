//! One transaction's calldata.

use std::ops::Range;

use crate::anchor::Node;
use crate::{FormatError, varint};

const MAGIC: &[u8] = b"L1W";
/// A frame of version 2 has a root after its form. One without a root is written as version 1.
const WITHOUT_ROOT: u8 = 1;
const WITH_ROOT: u8 = 2;
const WHOLE: u8 = 0;
const PART: u8 = 1;
const IN_BLOBS: u8 = 2;

/// The most that a frame adds to the stream bytes that it carries.
pub const FRAME_OVERHEAD: usize =
    MAGIC.len() + 2 + size_of::<Node>() + size_of::<StreamId>() + 4 + 4;

/// Ties together the parts of one batch. It is random, since two batches may hold equal bytes.
pub type StreamId = [u8; 16];

/// A Merkle root that stands in the clear in a batch's first frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Anchors(Node),
    /// Of the payloads in the transaction's blobs.
    Blobs(Node),
}

/// The stream bytes that a transaction's calldata holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frame<'a> {
    Whole(&'a [u8]),
    Part { id: StreamId, offset: usize, total: usize, bytes: &'a [u8] },
}

/// Whether calldata claims to be a frame, of any version.
pub fn is_frame(calldata: &[u8]) -> bool {
    calldata.starts_with(MAGIC)
}

/// The calldata of a transaction whose blobs hold its stream.
pub fn frame_of_blobs(root: Node) -> Vec<u8> {
    [MAGIC, &[WITH_ROOT, IN_BLOBS], &root].concat()
}

impl<'a> Frame<'a> {
    /// The frame of a batch in blobs is whole, and empty.
    pub fn parse(calldata: &'a [u8]) -> Result<(Option<Root>, Self), FormatError> {
        let mut rest = calldata.strip_prefix(MAGIC).ok_or(FormatError::NotAFrame)?;
        let version = varint::take_byte(&mut rest)?;
        if !matches!(version, WITHOUT_ROOT | WITH_ROOT) {
            return Err(FormatError::Unknown("format version", version));
        }
        let form = varint::take_byte(&mut rest)?;
        let root = (version == WITH_ROOT).then(|| take_array(&mut rest)).transpose()?;
        match (form, root) {
            (WHOLE, _) => Ok((root.map(Root::Anchors), Self::Whole(rest))),
            (PART, _) => {
                let id = take_array(&mut rest)?;
                let offset = varint::take_length(&mut rest)?;
                let total = varint::take_length(&mut rest)?;
                if rest.is_empty() || offset + rest.len() > total {
                    return Err(FormatError::Damaged("a part lies outside its batch"));
                } else if root.is_some() && offset > 0 {
                    return Err(FormatError::Damaged("a part other than the first has a root"));
                }
                Ok((root.map(Root::Anchors), Self::Part { id, offset, total, bytes: rest }))
            }
            (IN_BLOBS, Some(root)) if rest.is_empty() => {
                Ok((Some(Root::Blobs(root)), Self::Whole(rest)))
            }
            (IN_BLOBS, Some(_)) => Err(FormatError::Damaged("bytes follow the root of its blobs")),
            (form, _) => Err(FormatError::Unknown("frame form", form)),
        }
    }

    pub fn to_calldata(self) -> Vec<u8> {
        self.to_calldata_with(None)
    }

    /// `anchors` is the root of the batch's anchors, which only its first frame holds.
    fn to_calldata_with(self, anchors: Option<Node>) -> Vec<u8> {
        let header = |form, root: Option<Node>| match root {
            Some(root) => [MAGIC, &[WITH_ROOT, form], &root].concat(),
            None => [MAGIC, &[WITHOUT_ROOT, form]].concat(),
        };
        match self {
            Self::Whole(stream) => [&header(WHOLE, anchors), stream].concat(),
            Self::Part { id, offset, total, bytes } => {
                let mut calldata = header(PART, anchors.filter(|_| offset == 0));
                calldata.extend(id);
                varint::put(&mut calldata, offset);
                varint::put(&mut calldata, total);
                calldata.extend_from_slice(bytes);
                calldata
            }
        }
    }
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], FormatError> {
    let array;
    (array, *input) = input.split_first_chunk().ok_or(FormatError::Truncated)?;
    Ok(*array)
}

/// The fewest frames that carry `stream`, each with at most `capacity` of its bytes.
pub fn cut(stream: &[u8], id: StreamId, capacity: usize) -> Vec<Vec<u8>> {
    cut_with_anchors(None, stream, id, capacity)
}

/// As [`cut`], for a batch that may have anchors. If it has nothing else, `stream` is empty.
pub fn cut_with_anchors(
    root: Option<Node>,
    stream: &[u8],
    id: StreamId,
    capacity: usize,
) -> Vec<Vec<u8>> {
    if stream.len() <= capacity {
        return vec![Frame::Whole(stream).to_calldata_with(root)];
    }
    let (size, total) = (capacity.max(1), stream.len());
    let part = |(offset, bytes)| Frame::Part { id, offset, total, bytes }.to_calldata_with(root);
    (0..).step_by(size).zip(stream.chunks(size)).map(part).collect()
}

/// A frame that carries the stream bytes which lie within `range` of this calldata. `id` is used only
/// if the calldata held a whole batch.
pub fn slice(calldata: &[u8], id: StreamId, range: Range<usize>) -> Result<Vec<u8>, FormatError> {
    let (root, frame) = Frame::parse(calldata)?;
    let (id, offset, total, bytes) = match frame {
        Frame::Whole(stream) => (id, 0, stream.len(), stream),
        Frame::Part { id, offset, total, bytes } => (id, offset, total, bytes),
    };
    let header = calldata.len() - bytes.len();
    let [start, end] = [range.start, range.end].map(|at| at.saturating_sub(header));
    let bytes = bytes.get(start..end).filter(|bytes| !bytes.is_empty());
    let bytes = bytes.ok_or(FormatError::Damaged("a slice lies outside its frame"))?;
    let anchors = root.map(|(Root::Anchors(root) | Root::Blobs(root))| root);
    Ok(Frame::Part { id, offset: offset + start, total, bytes }.to_calldata_with(anchors))
}
