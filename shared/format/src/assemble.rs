//! Joins one sender's frames into streams, in fixed memory.

use std::collections::{BTreeMap, VecDeque};

use crate::{FormatError, Frame, MAX_PARTS, Root, StreamId};

const MAX_OPEN_BATCHES: usize = 256;
const MAX_OPEN_BYTES: usize = 32 << 20;

/// A whole stream, and where each of its parts came from, in stream order.
pub struct Assembled<Origin> {
    pub root: Option<Root>,
    /// Empty if the batch is in blobs, or holds only anchors.
    pub stream: Vec<u8>,
    pub origins: Vec<Origin>,
}

/// A batch of which only some parts were seen.
pub struct Incomplete<Origin> {
    pub origins: Vec<Origin>,
    pub missing_bytes: usize,
}

struct Open<Origin> {
    id: StreamId,
    total: usize,
    held: usize,
    root: Option<Root>,
    parts: BTreeMap<usize, (Vec<u8>, Origin)>,
}

impl<Origin> From<Open<Origin>> for Incomplete<Origin> {
    fn from(open: Open<Origin>) -> Self {
        let origins = open.parts.into_values().map(|(_, origin)| origin).collect();
        Self { origins, missing_bytes: open.total - open.held }
    }
}

/// Takes frames in any order. `Origin` is whatever names a frame's transaction to the caller.
pub struct Assembler<Origin> {
    open: VecDeque<Open<Origin>>,
    evicted: Vec<Incomplete<Origin>>,
}

impl<Origin> Default for Assembler<Origin> {
    fn default() -> Self {
        Self { open: VecDeque::new(), evicted: Vec::new() }
    }
}

impl<Origin> Assembler<Origin> {
    /// Returns the stream that this frame completes, if any.
    pub fn push(
        &mut self,
        calldata: &[u8],
        origin: Origin,
    ) -> Result<Option<Assembled<Origin>>, FormatError> {
        let (root, frame) = Frame::parse(calldata)?;
        let (id, offset, total, bytes) = match frame {
            Frame::Whole(stream) => {
                return Ok(Some(Assembled {
                    root,
                    stream: stream.to_vec(),
                    origins: vec![origin],
                }));
            }
            Frame::Part { id, offset, total, bytes } => (id, offset, total, bytes),
        };
        let known = self.open.iter().position(|open| open.id == id && open.total == total);
        let place = known.unwrap_or_else(|| {
            self.open.push_back(Open { id, total, held: 0, root: None, parts: BTreeMap::new() });
            self.open.len() - 1
        });
        let open = &mut self.open[place];
        let before = open.parts.range(..offset + bytes.len()).next_back();
        if before.is_some_and(|(start, (held, _))| start + held.len() > offset) {
            return Err(FormatError::Damaged("a part overlaps another"));
        }
        if open.parts.len() == MAX_PARTS {
            return Err(FormatError::TooLarge("parts"));
        }
        open.parts.insert(offset, (bytes.to_vec(), origin));
        open.held += bytes.len();
        open.root = open.root.or(root);
        if open.held < total {
            self.evict_past_limits();
            return Ok(None);
        }
        Ok(self.open.remove(place).map(|open| {
            let (pieces, origins): (Vec<_>, _) = open.parts.into_values().unzip();
            Assembled { root: open.root, stream: pieces.concat(), origins }
        }))
    }

    /// None unless a batch with this id lacks parts.
    pub fn has_first_part(&self, id: StreamId) -> Option<bool> {
        self.open.iter().find(|open| open.id == id).map(|open| open.parts.contains_key(&0))
    }

    /// Where the parts of the batches that are not complete came from.
    pub fn loose_parts(&self) -> impl Iterator<Item = &Origin> {
        self.open.iter().flat_map(|open| open.parts.values()).map(|(_, origin)| origin)
    }

    fn evict_past_limits(&mut self) {
        while self.open.len() > MAX_OPEN_BATCHES
            || self.open.iter().map(|open| open.held).sum::<usize>() > MAX_OPEN_BYTES
        {
            self.evicted.extend(self.open.pop_front().map(Incomplete::from));
        }
    }

    /// The batches given up on since the last call, to stay within memory.
    pub fn take_evicted(&mut self) -> Vec<Incomplete<Origin>> {
        std::mem::take(&mut self.evicted)
    }

    /// Every batch that still lacks parts.
    pub fn finish(mut self) -> Vec<Incomplete<Origin>> {
        self.evicted.extend(self.open.into_iter().map(Incomplete::from));
        self.evicted
    }
}
