//! Reads all that one sender has published.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use l1w_chain::Result;
use l1w_chain::{Address, Hash};
use l1w_chain::{Gaps, SentTx};
use l1w_format::{Place, StreamId};

use crate::join::{Joiner, Whole, part_of};
use crate::look_back::LookBack;
use crate::{Archive, Blobs, Finding, Walk};

pub struct SenderScan<'a> {
    archive: &'a dyn Archive,
    blobs: Blobs<'a>,
    first_block: u64,
    walk: Box<dyn Walk + 'a>,
    joiner: Joiner,
    /// Decoded one at a time, so that a block full of bombs costs the memory of one.
    undecoded: VecDeque<SentTx>,
    /// Each is kept while its context is fetched, so that a step that fails there can be repeated.
    wholes: VecDeque<Whole>,
    /// The last frame, if its batch lacks parts. They may lie before `first_block`.
    last_part: Option<(StreamId, SentTx)>,
    look_back: Option<LookBack<'a>>,
}

fn reaches(origins: &[(Hash, Place)], block: u64) -> bool {
    origins.iter().any(|(_, place)| place.block >= block)
}

impl<'a> SenderScan<'a> {
    /// It finds each batch whose last part is in `blocks`.
    pub async fn begin(
        archive: &'a dyn Archive,
        sender: &Address,
        blocks: RangeInclusive<u64>,
    ) -> Result<Self> {
        let first_block = *blocks.start();
        Ok(Self {
            archive,
            blobs: Blobs::From(&[]),
            first_block,
            walk: archive.walk(sender, blocks, Gaps::Fail).await?,
            joiner: Joiner::new(sender.clone()),
            undecoded: VecDeque::new(),
            wholes: VecDeque::new(),
            last_part: None,
            look_back: Some(LookBack::before(archive, first_block)),
        })
    }

    pub fn with_blobs(self, blobs: Blobs<'a>) -> Self {
        Self { blobs, ..self }
    }

    /// For a caller that has already read the batches which begin before the first block.
    pub fn without_looking_back(self) -> Self {
        Self { look_back: None, ..self }
    }

    /// The blocks not yet covered.
    pub fn unread(&self) -> Range<u64> {
        self.walk.unread()
    }

    /// A block from which a new scan would find all that this one has yet to return. None while batches
    /// that it has read are still to be returned.
    pub fn resume_block(&self) -> Option<u64> {
        let lacks_parts =
            |(id, _): &&(StreamId, _)| self.joiner.assembler.has_first_part(*id).is_some();
        let unjoined = self.last_part.as_ref().filter(lacks_parts).map(|(_, tx)| tx.place.block);
        let block = unjoined.unwrap_or(self.walk.unread().start);
        (self.undecoded.is_empty() && self.wholes.is_empty()).then_some(block)
    }

    pub fn is_done(&self) -> bool {
        self.walk.is_done()
            && self.undecoded.is_empty()
            && self.wholes.is_empty()
            && self.last_part.is_none()
    }

    /// Makes a little progress, and returns what it found.
    pub async fn step(&mut self) -> Result<Vec<Finding>> {
        if let Some(whole) = self.wholes.front() {
            let finding = match reaches(&whole.origins, self.first_block) {
                true => Some(self.joiner.open(self.archive, self.blobs, whole).await?),
                false => None,
            };
            self.wholes.pop_front();
            return Ok(Vec::from_iter(finding));
        }
        if self.undecoded.is_empty() && !self.walk.is_done() {
            let sent = self.walk.step().await?.into_iter();
            self.undecoded = sent.filter(|tx| self.joiner.frame(tx).is_some()).collect();
            return Ok(Vec::new());
        }

        let next = self.undecoded.front().and_then(|tx| self.joiner.frame(tx));
        let next_id = next.and_then(|frame| Some(part_of(frame)?.0));
        if let Some((id, part)) = self.last_part.as_ref().filter(|(id, _)| Some(*id) != next_id) {
            // Before any later batch, so that batches keep their order.
            if let Some(look_back) = &mut self.look_back {
                look_back.complete(*id, part, &mut self.joiner, &mut self.wholes).await?;
            }
            self.last_part = None;
            return Ok(Vec::new());
        }

        let Some(tx) = self.undecoded.pop_front() else { return Ok(Vec::new()) };
        let joined = self.joiner.join(&tx);
        self.last_part = next_id.map(|id| (id, tx));
        let unreadable =
            joined.and_then(|joined| joined.map(|whole| self.wholes.push_back(whole)).err());
        let evicted = self.joiner.assembler.take_evicted().into_iter();
        let evicted = evicted.filter(|batch| reaches(&batch.origins, self.first_block));
        Ok(evicted.map(Finding::Incomplete).chain(unreadable).collect())
    }

    /// Goes on to a later block, once `is_done`.
    pub async fn extend_to(&mut self, last: u64) -> Result<()> {
        self.walk.extend_to(last).await
    }

    /// The batches that still lack parts.
    pub fn finish(self) -> Vec<Finding> {
        let incomplete = self.joiner.assembler.finish().into_iter();
        let incomplete = incomplete.filter(|batch| reaches(&batch.origins, self.first_block));
        incomplete.map(Finding::Incomplete).collect()
    }
}
