//! Packs jobs into blobs, if that is cheaper than calldata now.

use bytes::Bytes;
use l1w_format::anchor::{Node, root_and_path};
use l1w_format::{DataPrice, Draft, Entry, Packing, blobs, frame_of_blobs};
use l1w_sender::limits::ECONOMICAL_PART_BYTES;
use l1w_sender::{ChainView, CompressionContext};

use super::LaneDriver;
use crate::{Error, Result};

/// Blobs are paid for whole, so trying a second order would seldom save anything.
const PPMD_ORDER: u8 = 32;
/// While more jobs wait, a batch leaves no more than this share of its blobs empty.
const EMPTY_SHARE: usize = 10;

/// The first entries of those offered, as a stream for blobs.
pub struct BlobBatch {
    pub entries: Vec<Entry>,
    pub stream: Vec<u8>,
    pub leaves: Vec<Node>,
    pub root: Node,
    /// Of the same stream, as calldata.
    pub calldata_gas: u64,
    pub price: DataPrice,
}

impl BlobBatch {
    pub fn frame(&self) -> Bytes {
        frame_of_blobs(self.root).into()
    }
}

/// What a choice between blobs and calldata depends on.
#[derive(Clone, Copy)]
pub struct Offered<'a> {
    pub entries: &'a [Entry],
    pub most_blobs: usize,
    /// A batch has more blobs than this only if its first payload needs them.
    pub affordable_blobs: usize,
    /// Another batch will follow, so what does not fill a blob can wait for it.
    pub has_more_waiting: bool,
    /// As calldata they would join other jobs' transaction.
    pub could_share: bool,
    pub view: &'a ChainView,
    pub context: &'a CompressionContext,
}

pub(crate) fn payload_bytes(entries: &[Entry]) -> u128 {
    entries.iter().map(|entry| entry.data.len() as u128).sum()
}

/// The least gas of a transaction that has blobs.
pub fn gas_beside_blobs(price: DataPrice) -> u64 {
    price.gas(&frame_of_blobs([u8::MAX; 32]))
}

impl LaneDriver<'_> {
    /// None if calldata is as cheap.
    pub(crate) async fn pack_in_blobs(&self, offered: Offered<'_>) -> Result<Option<BlobBatch>> {
        let Offered { entries, most_blobs, view, context, .. } = offered;
        let price = self.chain().data_price(&self.id.sender).await?;
        let gas = gas_beside_blobs(price);
        let full_blob = price.base + price.other_byte * blobs::capacity(1) as u64;
        if most_blobs == 0 || !view.are_blobs_cheaper(gas, 1, full_blob) {
            return Ok(None);
        }

        let draft = |entries, count| {
            // Like a blob, this rule prices every byte the same.
            let (capacity, price) = (blobs::capacity(count), DataPrice::GLAMSTERDAM);
            Draft::new(entries, Packing { capacity, context: None, order: Some(PPMD_ORDER), price })
        };
        let mut fitting = draft(entries, offered.affordable_blobs)?;
        let count = blobs::count(fitting.bytes());
        let is_slack = fitting.bytes() < blobs::capacity(count) / EMPTY_SHARE * (EMPTY_SHARE - 1);
        if is_slack && count > 1 && (offered.has_more_waiting || fitting.count() < entries.len()) {
            let fewer = draft(entries, count - 1)?;
            // Large payloads may leave more of the fewer blobs empty.
            if fewer.bytes() * count > fitting.bytes() * blobs::count(fewer.bytes()) {
                fitting = fewer;
            }
        }
        let packed = fitting.cheapest_to_read_back()?;
        let (entries, count) = (&entries[..packed.count], blobs::count(packed.stream.len()));

        let calldata_gas = self.gas_as_calldata(&packed.stream, price);
        let mut least = calldata_gas;
        if self.network.use_context && !context.members.is_empty() {
            let first = self.draft(entries.into(), self.network.part_bytes, context).await?;
            let first = first.finish(Draft::cheapest)?;
            let gas = u128::from(self.gas_as_calldata(&first.packed.stream, price));
            least = least
                .min((gas * payload_bytes(entries) / payload_bytes(&first.entries).max(1)) as u64);
        }
        let least = least.saturating_sub(if offered.could_share { price.base } else { 0 });
        if count > most_blobs || !view.are_blobs_cheaper(gas, count, least) {
            return Ok(None);
        }

        // Nothing can be unpublished, so the blobs are read as a reader would before they are signed.
        let leaves = blobs::leaves(entries);
        let read = packed.read_back(&blobs::stream_in(&blobs::fill(&packed.stream))?)?;
        let (root, _) = root_and_path(&leaves, 0)
            .filter(|_| read == entries)
            .ok_or_else(|| Error::Corrupt("a batch does not decode to its payloads".into()))?;
        let (entries, stream) = (entries.into(), packed.stream);
        Ok(Some(BlobBatch { entries, stream, leaves, root, calldata_gas, price }))
    }

    fn gas_as_calldata(&self, stream: &[u8], price: DataPrice) -> u64 {
        let room = self.network.part_bytes.max(ECONOMICAL_PART_BYTES);
        l1w_format::cut(stream, [u8::MAX; 16], room).iter().map(|frame| price.gas(frame)).sum()
    }
}
