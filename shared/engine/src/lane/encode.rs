//! Encodes jobs into frames.

use bytes::Bytes;
use l1w_format::anchor::{self, Node};
use l1w_format::{
    Assembler, Context, DataPrice, Draft, Entry, FormatError, Kind, Packed, Packing, Root,
};
use l1w_sender::CompressionContext;
use l1w_sender::limits::ECONOMICAL_PART_BYTES;

use super::LaneDriver;
use crate::{Error, Result};

/// The first entries of those offered, encoded.
pub struct Encoded<Stream = Packed> {
    /// One for each job.
    pub entries: Vec<Entry>,
    /// Of the anchors, which come first.
    pub root: Option<Node>,
    /// The other entries, which are in the stream.
    pub payloads: Vec<Entry>,
    pub packed: Stream,
    /// By which the codec was chosen.
    pub price: DataPrice,
    /// The lane's context at the time, and its bytes if they could be read.
    pub context_state: CompressionContext,
    pub context: Option<Context>,
}

/// An encoded batch, as the calldata of its parts.
pub struct Cut {
    pub encoded: Encoded,
    pub frames: Vec<Bytes>,
}

pub fn leaves_in(entries: &[Entry]) -> Vec<Node> {
    let anchors = entries.iter().take_while(|entry| entry.kind == Kind::AnchorRoot);
    anchors.map_while(|entry| entry.data[..].try_into().ok()).collect()
}

impl LaneDriver<'_> {
    /// As many of `entries` as fit `capacity`.
    pub(crate) async fn encode(
        &self,
        entries: Vec<Entry>,
        capacity: usize,
        state: &CompressionContext,
    ) -> Result<Encoded> {
        self.draft(entries, capacity, state).await?.finish(Draft::cheapest_to_read_back)
    }

    /// As `encode`, before any other codec is tried.
    pub(crate) async fn draft(
        &self,
        mut entries: Vec<Entry>,
        capacity: usize,
        state: &CompressionContext,
    ) -> Result<Encoded<Draft>> {
        let context = self.context(state).await?;
        let price = self.chain().data_price(&self.id.sender).await?;
        let leaves = leaves_in(&entries);
        let root = anchor::root_and_path(&leaves, 0).map(|(root, _)| root);
        let packing = Packing { capacity, context: context.as_ref(), order: state.order(), price };
        let packed = match &entries[leaves.len()..] {
            [] => None,
            others => Some(Draft::new(others, packing)?),
        };
        // A payload that needs more than the room goes alone, so that anchors do not wait for its parts.
        let packed = packed.filter(|it| root.is_none() || it.count() > 1 || it.bytes() <= capacity);
        let packed = packed.unwrap_or_else(Draft::empty);
        entries.truncate(leaves.len() + packed.count());
        let payloads = entries[leaves.len()..].into();
        Ok(Encoded {
            entries,
            root,
            payloads,
            packed,
            price,
            context_state: state.clone(),
            context,
        })
    }

    /// These are what is stored. If nodes take only smaller parts, each goes out in slices.
    pub(crate) fn frames(&self, anchors: Option<Node>, stream: &[u8], room: usize) -> Vec<Bytes> {
        let id = self.records().host.random_id().into_bytes();
        l1w_format::cut_with_anchors(anchors, stream, id, room.max(ECONOMICAL_PART_BYTES))
            .into_iter()
            .map(Bytes::from)
            .collect()
    }
}

impl Encoded<Draft> {
    pub fn finish(self, choose: fn(&Draft) -> Result<Packed, FormatError>) -> Result<Encoded> {
        let Self { entries, root, payloads, packed, price, context_state, context } = self;
        Ok(Encoded {
            entries,
            root,
            payloads,
            packed: choose(&packed)?,
            price,
            context_state,
            context,
        })
    }
}

impl Cut {
    /// Nothing can be unpublished, so frames are read as a reader would before they are signed.
    pub fn check(&self) -> Result<()> {
        let mut assembler = Assembler::default();
        let mut decoded = None;
        for frame in &self.frames {
            if let Some(whole) = assembler.push(frame, ())? {
                decoded = Some((whole.root, self.encoded.packed.read_back(&whole.stream)?));
            }
        }
        let root = self.encoded.root.map(Root::Anchors);
        match decoded.is_some_and(|read| read.0 == root && read.1 == self.encoded.payloads) {
            true => Ok(()),
            false => Err(Error::Corrupt("a batch does not decode to its payloads".into())),
        }
    }
}
