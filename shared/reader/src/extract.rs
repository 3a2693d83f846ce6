//! Reads the batches of given transactions.

use std::collections::{BTreeSet, VecDeque};

use l1w_chain::{Address, Error, Gaps, Hash, Result, SentTx, Window};
use l1w_format::{FormatError, StreamId};

use crate::join::{Joiner, Whole, part_of};
use crate::{Archive, Blobs, Finding};

/// A step reads a few blocks or skips many. This bounds the calls for a batch that will never be whole.
const STEPS_A_SEARCH: usize = 256;

pub struct Extraction<'a> {
    archive: &'a dyn Archive,
    blobs: Blobs<'a>,
    given: VecDeque<(Address, SentTx)>,
    joiner: Option<Joiner>,
}

fn stream_id(calldata: &[u8]) -> Option<StreamId> {
    Some(part_of(calldata)?.0)
}

impl<'a> Extraction<'a> {
    /// Each batch is read once. Its other parts are looked for among `hashes`, then in nearby blocks.
    pub async fn begin(
        archive: &'a dyn Archive,
        hashes: &[Hash],
        block: Option<u64>,
    ) -> Result<Self> {
        let mut given = VecDeque::new();
        let mut seen = BTreeSet::new();
        for hash in hashes {
            let missing = || {
                Error::NotOnChain(format!(
                    "the node has no mined transaction {hash}; if it is old, name its --block"
                ))
            };
            let found = archive.find(hash, block).await?.ok_or_else(missing)?;
            given.extend(seen.insert(found.1.hash.clone()).then_some(found));
        }
        Ok(Self { archive, blobs: Blobs::From(&[]), given, joiner: None })
    }

    pub fn with_blobs(self, blobs: Blobs<'a>) -> Self {
        Self { blobs, ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Finding>> {
        let Some((sender, tx)) = self.given.pop_front() else { return Ok(None) };
        let others = self.given.iter().filter(|(from, _)| *from == sender).map(|(_, other)| other);
        self.joiner.take_if(|joiner| joiner.sender != sender);
        let joiner = self.joiner.get_or_insert_with(|| Joiner::new(sender.clone()));
        let finding = match gather(self.archive, joiner, &tx, others.collect()).await? {
            Ok(whole) => joiner.open(self.archive, self.blobs, &whole).await?,
            Err(finding) => finding,
        };
        self.given.retain(|(_, other)| !finding.involves(&other.hash));
        Ok(Some(finding))
    }
}

/// The whole of the batch that `tx` is a part of.
async fn gather(
    archive: &dyn Archive,
    joiner: &mut Joiner,
    tx: &SentTx,
    given: Vec<&SentTx>,
) -> Result<Result<Whole, Finding>> {
    let unreadable = |why| Finding::Unreadable { tx_hash: tx.hash.clone(), why };
    let Some(wanted) = joiner.frame(tx).map(|frame| stream_id(frame)) else {
        return Ok(Err(unreadable(FormatError::NotAFrame)));
    };
    let sender = joiner.sender.clone();
    let mut pushed = BTreeSet::new();
    let mut push = |other: &SentTx| {
        let related = joiner.frame(other).and_then(|frame| stream_id(frame)) == wanted;
        (related && pushed.insert(other.hash.clone())).then(|| joiner.join(other)).flatten()
    };
    if let Some(joined) = std::iter::once(tx).chain(given).find_map(&mut push) {
        return Ok(joined);
    }

    let block = tx.place.block;
    let (head, span) = (archive.head().await?, archive.blocks_in(Window::BATCH_SPAN, block).await?);
    // Nearby blocks first, since a node without past state must be read block by block.
    let near = Window::BATCH_SPAN.blocks;
    let after = |from: u64, to: u64| block + from..=head.min(block + to);
    let before = |from: u64, to: u64| block.saturating_sub(to)..=block.saturating_sub(from);
    let further = [after(near, span), before(near, span)].into_iter().filter(|_| span > near);
    for blocks in [after(0, near), before(0, near)].into_iter().chain(further) {
        let mut walk = archive.walk(&sender, blocks, Gaps::Ignore).await?;
        for _ in 0..STEPS_A_SEARCH {
            if walk.is_done() {
                break;
            }
            if let Some(joined) = walk.step().await?.iter().find_map(&mut push) {
                return Ok(joined);
            }
        }
    }
    let parts = std::mem::take(&mut joiner.assembler).finish().pop();
    Ok(Err(parts.map_or(unreadable(FormatError::Truncated), Finding::Incomplete)))
}
