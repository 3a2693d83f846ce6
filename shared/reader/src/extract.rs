//! Reads the batches of given transactions.

use std::collections::{BTreeSet, VecDeque};

use l1w_chain::{Address, Hash};
use l1w_chain::{Error, Result};
use l1w_chain::{Gaps, SentTx};
use l1w_format::{FormatError, StreamId};

use crate::join::{Joiner, Whole, part_of};
use crate::{Archive, Finding};

/// How far from a part the rest of its batch is looked for.
const NEIGHBOURHOOD_BLOCKS: u64 = 256;

pub struct Extraction<'a> {
    archive: &'a dyn Archive,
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
        Ok(Self { archive, given, joiner: None })
    }

    pub async fn next(&mut self) -> Result<Option<Finding>> {
        let Some((sender, tx)) = self.given.pop_front() else { return Ok(None) };
        let others = self.given.iter().filter(|(from, _)| *from == sender).map(|(_, other)| other);
        self.joiner.take_if(|joiner| joiner.sender != sender);
        let joiner = self.joiner.get_or_insert_with(|| Joiner::new(sender.clone()));
        let finding = match gather(self.archive, joiner, &tx, others.collect()).await? {
            Ok(whole) => joiner.open(self.archive, &whole).await?,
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
    let after = block..=archive.head().await?.min(block + NEIGHBOURHOOD_BLOCKS);
    let before = block.saturating_sub(NEIGHBOURHOOD_BLOCKS)..=block;
    for blocks in [after, before] {
        let mut walk = archive.walk(&sender, blocks, Gaps::Ignore).await?;
        while !walk.is_done() {
            if let Some(joined) = walk.step().await?.iter().find_map(&mut push) {
                return Ok(joined);
            }
        }
    }
    let parts = std::mem::take(&mut joiner.assembler).finish().pop();
    Ok(Err(parts.map_or(unreadable(FormatError::Truncated), Finding::Incomplete)))
}
