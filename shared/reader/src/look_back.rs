//! A batch belongs to the block of its last part, so a scan that starts at some block may need parts from
//! before it. They are searched for backwards, in growing windows, and at most once in a scan.

use l1w_chain::{Error, Result};
use l1w_chain::{Gaps, SentTx};
use l1w_format::StreamId;

use crate::join::{Joiner, Whole, part_of};
use crate::{Archive, Walk};

/// Parts nearly always land in order. So for a batch whose first part has been seen, the rest are most
/// likely still to come, and the search is short. A step reads a few blocks or skips many.
const SHORT_SEARCH_STEPS: usize = 64;
const LONG_SEARCH_STEPS: usize = 1_024;

pub struct LookBack<'a> {
    archive: &'a dyn Archive,
    /// The blocks before this one are in no window yet.
    unread_end: u64,
    window: u64,
    walk: Option<Box<dyn Walk + 'a>>,
    steps: usize,
}

impl<'a> LookBack<'a> {
    pub fn before(archive: &'a dyn Archive, block: u64) -> Self {
        Self { archive, unread_end: block, window: 4, walk: None, steps: 0 }
    }

    /// Searches for the rest of the batch that `part` belongs to, and gives the joiner every part that
    /// it meets. Whatever that completes goes in `wholes`.
    pub async fn complete(
        &mut self,
        id: StreamId,
        part: &SentTx,
        joiner: &mut Joiner,
        wholes: &mut impl Extend<Whole>,
    ) -> Result<()> {
        let mut has_looked_ahead = false;
        while let Some(has_first_part) = joiner.assembler.has_first_part(id) {
            if self.steps >= SHORT_SEARCH_STEPS && has_first_part {
                break;
            }
            if self.steps >= SHORT_SEARCH_STEPS
                && !std::mem::replace(&mut has_looked_ahead, true)
                && self.first_part_comes_later(id, part, joiner).await?
            {
                break;
            }
            let Some(sent) = self.step(joiner, part).await? else { break };
            for tx in sent {
                if joiner.frame(&tx).and_then(|frame| part_of(frame)).is_some() {
                    wholes.extend(joiner.join(&tx).and_then(Result::ok));
                }
            }
        }
        Ok(())
    }

    /// None once the chain's first block is reached.
    async fn step(&mut self, joiner: &Joiner, wanted: &SentTx) -> Result<Option<Vec<SentTx>>> {
        let walk = match self.walk.take().filter(|walk| !walk.is_done()) {
            Some(walk) => walk,
            None if self.unread_end <= 1 => return Ok(None),
            None if self.steps >= LONG_SEARCH_STEPS => {
                return Err(Error::NotOnChain(format!(
                    "{} is part of a batch that does not begin in any block since {}; scan from an \
                     earlier block",
                    wanted.hash, self.unread_end
                )));
            }
            None => {
                let blocks = self.unread_end.saturating_sub(self.window)..=self.unread_end - 1;
                let walk = self.archive.walk(&joiner.sender, blocks.clone(), Gaps::Fail).await?;
                (self.unread_end, self.window) = (*blocks.start(), self.window * 2);
                walk
            }
        };
        let sent = self.walk.insert(walk).step().await?;
        self.steps += 1;
        Ok(Some(sent))
    }

    async fn first_part_comes_later(
        &self,
        id: StreamId,
        part: &SentTx,
        joiner: &Joiner,
    ) -> Result<bool> {
        let blocks = part.place.block..=self.archive.head().await?;
        let mut walk = self.archive.walk(&joiner.sender, blocks, Gaps::Ignore).await?;
        for _ in 0..LONG_SEARCH_STEPS {
            let sent = if walk.is_done() { break } else { walk.step().await? };
            if sent
                .iter()
                .any(|tx| joiner.frame(tx).and_then(|frame| part_of(frame)) == Some((id, 0)))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
