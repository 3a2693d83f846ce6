//! One transaction's calldata.

use std::ops::Range;

use crate::{FormatError, varint};

const MAGIC: &[u8] = b"L1W";
const VERSION: u8 = 1;
const WHOLE: u8 = 0;
const PART: u8 = 1;

/// The most that a frame adds to the stream bytes that it carries.
pub const FRAME_OVERHEAD: usize = MAGIC.len() + 2 + size_of::<StreamId>() + 4 + 4;

/// Ties together the parts of one batch. It is random, since two batches may hold equal bytes.
pub type StreamId = [u8; 16];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frame<'a> {
    Whole(&'a [u8]),
    Part { id: StreamId, offset: usize, total: usize, bytes: &'a [u8] },
}

/// Whether calldata claims to be a frame, of any version.
pub fn is_frame(calldata: &[u8]) -> bool {
    calldata.starts_with(MAGIC)
}

impl<'a> Frame<'a> {
    pub fn parse(calldata: &'a [u8]) -> Result<Self, FormatError> {
        let mut rest = calldata.strip_prefix(MAGIC).ok_or(FormatError::NotAFrame)?;
        match varint::take_byte(&mut rest)? {
            VERSION => {}
            version => return Err(FormatError::Unknown("format version", version)),
        }
        match varint::take_byte(&mut rest)? {
            WHOLE => Ok(Self::Whole(rest)),
            PART => {
                let (id, mut bytes) = rest.split_first_chunk().ok_or(FormatError::Truncated)?;
                let offset = varint::take_length(&mut bytes)?;
                let total = varint::take_length(&mut bytes)?;
                if bytes.is_empty() || offset + bytes.len() > total {
                    return Err(FormatError::Damaged("a part lies outside its batch"));
                }
                Ok(Self::Part { id: *id, offset, total, bytes })
            }
            form => Err(FormatError::Unknown("frame form", form)),
        }
    }

    pub fn to_calldata(self) -> Vec<u8> {
        let mut calldata = [MAGIC, &[VERSION]].concat();
        match self {
            Self::Whole(stream) => {
                calldata.push(WHOLE);
                calldata.extend_from_slice(stream);
            }
            Self::Part { id, offset, total, bytes } => {
                calldata.push(PART);
                calldata.extend(id);
                varint::put(&mut calldata, offset);
                varint::put(&mut calldata, total);
                calldata.extend_from_slice(bytes);
            }
        }
        calldata
    }
}

/// The fewest frames that carry `stream`, each with at most `capacity` of its bytes.
pub fn cut(stream: &[u8], id: StreamId, capacity: usize) -> Vec<Vec<u8>> {
    if stream.len() <= capacity {
        return vec![Frame::Whole(stream).to_calldata()];
    }
    let (size, total) = (capacity.max(1), stream.len());
    let part = |(offset, bytes)| Frame::Part { id, offset, total, bytes }.to_calldata();
    (0..).step_by(size).zip(stream.chunks(size)).map(part).collect()
}

/// A frame that carries the stream bytes which lie within `range` of this calldata. `id` is used only
/// if the calldata held a whole batch.
pub fn slice(calldata: &[u8], id: StreamId, range: Range<usize>) -> Result<Vec<u8>, FormatError> {
    let (id, offset, total, bytes) = match Frame::parse(calldata)? {
        Frame::Whole(stream) => (id, 0, stream.len(), stream),
        Frame::Part { id, offset, total, bytes } => (id, offset, total, bytes),
    };
    let header = calldata.len() - bytes.len();
    let [start, end] = [range.start, range.end].map(|at| at.saturating_sub(header));
    let bytes = bytes.get(start..end).filter(|bytes| !bytes.is_empty());
    let bytes = bytes.ok_or(FormatError::Damaged("a slice lies outside its frame"))?;
    Ok(Frame::Part { id, offset: offset + start, total, bytes }.to_calldata())
}
