//! Reads a halted lane's history as a reader would, and finds the batches that the table has forgotten.

use l1w_chain::Inclusion;
use l1w_format::{Assembled, Assembler, Library, Place, Root};
use l1w_sender::recovery::after_reading;
use l1w_sender::{Content, Frame, Part, Phase, Progress, Sealed};
use uuid::Uuid;

use super::checkpoint::{Checkpoint, Found, LaneProgress};
use super::contents::BlobReader;
use super::unpublished::Unpublished;
use crate::lane::{LaneDriver, Pass};
use crate::model::{Batch, BatchId, Digest, Hash};
use crate::ports::HistoryCursor;
use crate::{Error, Result};

/// Past this many jobs or batches, what was found is stored before more of the history is read.
const JOBS_AT_ONCE: usize = 5_000;
const BATCHES_AT_ONCE: usize = 32;

/// Joins and decodes one lane's frames, in fixed memory.
struct Reader<'a> {
    driver: &'a LaneDriver<'a>,
    assembler: Assembler<(Hash, Place)>,
    library: Library,
    blobs: Option<&'a dyn BlobReader>,
}

impl Pass<'_> {
    /// Goes on from the checkpoint. False if the history shows that more nonces must be used up first.
    pub(super) async fn match_history(
        &mut self,
        checkpoint: &mut Checkpoint<'_>,
        unpublished: &mut Unpublished,
        blobs: Option<&dyn BlobReader>,
    ) -> Result<bool> {
        let (driver, record) = (self.driver, self.lane().record.clone());
        let sender = &driver.id.sender;
        let stored = checkpoint.of_lane(sender).cloned();
        let LaneProgress { mut cursor, loose_parts } = stored.unwrap_or_else(|| self.known_parts());
        let mut reader =
            Reader { driver, assembler: Assembler::default(), library: Library::default(), blobs };
        for (hash, place) in loose_parts {
            let lacks = || Error::Nodes(format!("block {} lacks {hash}", place.block));
            let frame = driver.chain().frame_at(sender, place).await?.ok_or_else(lacks)?;
            reader.assembler.push(&frame, (hash, place))?;
        }

        let mut has_used_up_enough = true;
        loop {
            let (history, is_last) =
                driver.chain().history(&record, cursor, self.view.finalized).await?;
            if let Some(event) = after_reading(&self.lane().record, self.view.head, &history) {
                self.record(event).await?;
                has_used_up_enough = false;
            }
            let mut found = Vec::new();
            for (read, tx) in (1..).zip(&history) {
                cursor = Some(HistoryCursor { place: tx.place, nonce: tx.nonce });
                let frame = tx.frame(sender).filter(|_| record.may_have_forgotten(tx));
                // What readers cannot read is not published.
                let pushed =
                    frame.map(|frame| reader.assembler.push(frame, (tx.hash.clone(), tx.place)));
                if let Some(Ok(Some(whole))) = pushed {
                    found.extend(reader.identify(whole, unpublished).await?);
                }
                let jobs: usize = found.iter().map(|(_, jobs)| jobs).sum();
                if read == history.len() || jobs >= JOBS_AT_ONCE || found.len() >= BATCHES_AT_ONCE {
                    reader.assembler.take_evicted();
                    let loose_parts = reader.assembler.loose_parts().cloned().collect();
                    checkpoint
                        .advance(sender, LaneProgress { cursor, loose_parts }, &found)
                        .await?;
                    found.clear();
                }
            }
            if is_last {
                return Ok(has_used_up_enough);
            }
        }
    }

    /// A forgotten transaction may have completed a batch whose other parts the table knows.
    fn known_parts(&self) -> LaneProgress {
        let parts = self.lane().batches.iter().flat_map(|batch| batch.parts());
        let landed =
            parts.filter(|part| part.content.frame().is_some()).filter_map(|part| part.finalized());
        let loose_parts = landed.map(|mined| (mined.tx_hash.clone(), mined.place())).collect();
        LaneProgress { cursor: None, loose_parts }
    }
}

pub type Whole = Assembled<(Hash, Place)>;

impl Reader<'_> {
    /// None if the table knows that it landed, or if it holds no job of this stack.
    async fn identify(
        &mut self,
        whole: Whole,
        unpublished: &mut Unpublished,
    ) -> Result<Option<Found>> {
        let Some((last, _)) = whole.origins.last() else { return Ok(None) };
        let engine = self.driver.engine;
        let roster = match engine.roster_in(last).await? {
            None => {
                let readers = (&mut self.library, self.blobs);
                self.driver.match_by_content(&whole, readers, unpublished).await?
            }
            roster => roster,
        };
        let Some(roster) = roster else { return Ok(None) };
        let known = engine.batch(roster.batch.id).await?;
        let mut known_parts = known.iter().flat_map(Batch::parts).filter_map(Part::finalized);
        if known.as_ref().is_some_and(Batch::is_final) && known_parts.any(|it| it.tx_hash == *last)
        {
            return Ok(None);
        }

        // It gets an id of its own, since the table may still hold the batch as it was before it landed.
        let id = BatchId(Uuid::from_bytes(Digest::of(last.0.as_bytes()).prefix()));
        let (jobs, mut batch) = (roster.members().count(), roster.batch);
        let sealed = batch.sealed().cloned().unwrap_or_default();
        let content = match (whole.root, sealed.parts.first()) {
            (Some(Root::Blobs(_)), Some(part)) => part.content.clone(),
            // Nothing reads the frame of a batch that is done.
            _ => Content::Frame(Frame::of(&whole.stream)),
        };
        let parts = self.landed_parts(&whole, content).await?;
        (batch.id, batch.moments.confirmed) = (id, Some(engine.now()));
        batch.phase = Phase::Done(Sealed { parts, context_candidate: None, ..sealed });
        Ok(Some((batch, jobs)))
    }

    async fn landed_parts(&self, whole: &Whole, content: Content) -> Result<Vec<Part>> {
        let (chain, sender, mut parts) = (self.driver.chain(), &self.driver.id.sender, Vec::new());
        for (hash, place) in &whole.origins {
            let mined =
                chain.inclusion(sender, std::slice::from_ref(hash), Some(place.block)).await?;
            let mined = mined.ok_or_else(|| Error::Nodes(format!("no receipt for {hash}")))?;
            let mined = Inclusion { position: place.position, ..mined };
            parts.push(Part { content: content.clone(), progress: Progress::Final(mined) });
        }
        Ok(parts)
    }
}
