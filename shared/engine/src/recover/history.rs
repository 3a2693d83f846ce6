//! Reads a halted lane's history as a reader would, and matches the payloads that the table has forgotten.

use l1w_format::{Assembled, Assembler, Kind, Library, Place};
use l1w_sender::recovery::after_reading;

use super::checkpoint::{Checkpoint, LaneProgress, Match};
use super::unpublished::Unpublished;
use crate::lane::{LaneDriver, Pass};
use crate::model::{Confirmation, Cost, Digest, Hash, Origin, share};
use crate::ports::HistoryCursor;
use crate::{Error, Result};

/// Past this many, matches are stored before more of the history is decoded.
const MATCHES_AT_ONCE: usize = 5_000;

/// Joins and decodes one lane's frames, in fixed memory.
struct Reader<'a> {
    driver: &'a LaneDriver<'a>,
    assembler: Assembler<(Hash, Place)>,
    library: Library,
}

impl Pass<'_> {
    /// Goes on from the checkpoint. False if the history shows that more nonces must be used up first.
    pub(super) async fn match_history(
        &mut self,
        checkpoint: &mut Checkpoint<'_>,
        unpublished: &mut Unpublished,
    ) -> Result<bool> {
        let (driver, record) = (self.driver, self.lane().record.clone());
        let sender = &driver.id.sender;
        let stored = checkpoint.of_lane(sender).cloned();
        let LaneProgress { mut cursor, loose_parts } = stored.unwrap_or_else(|| self.known_parts());
        let mut reader =
            Reader { driver, assembler: Assembler::default(), library: Library::default() };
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
            let mut matches = Vec::new();
            for (read, tx) in (1..).zip(&history) {
                cursor = Some(HistoryCursor { place: tx.place, nonce: tx.nonce });
                let frame = tx.frame(sender).filter(|_| record.may_have_forgotten(tx));
                // What readers cannot read is not published.
                let pushed =
                    frame.map(|frame| reader.assembler.push(frame, (tx.hash.clone(), tx.place)));
                if let Some(Ok(Some(whole))) = pushed {
                    matches.extend(reader.matches_in(whole, unpublished).await?);
                }
                if read == history.len() || matches.len() >= MATCHES_AT_ONCE {
                    reader.assembler.take_evicted();
                    let loose_parts = reader.assembler.loose_parts().cloned().collect();
                    checkpoint
                        .advance(sender, LaneProgress { cursor, loose_parts }, &matches)
                        .await?;
                    matches.clear();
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

impl Reader<'_> {
    async fn matches_in(
        &mut self,
        whole: Assembled<(Hash, Place)>,
        unpublished: &mut Unpublished,
    ) -> Result<Vec<Match>> {
        let (driver, sender) = (self.driver, &self.driver.id.sender);
        let (tx_hashes, places): (Vec<_>, Vec<_>) = whole.origins.iter().cloned().unzip();
        let Some(last) = places.iter().max().copied() else { return Ok(Vec::new()) };
        let fetch = |place| driver.chain().frame_at(sender, place);
        let opened = self.library.open(&whole.stream, last, places.len() == 1, fetch).await?;
        let Ok(entries) = opened else { return Ok(Vec::new()) };

        // Without its leaves, which another stack's table would hold, a root matches no job.
        let root = entries.first().filter(|entry| entry.kind == Kind::AnchorRoot);
        let root = root.and_then(|entry| entry.data[..].try_into().ok()).map(Digest);
        let leaves = match root {
            Some(root) => driver.engine.leaves(root).await?.unwrap_or_default(),
            None => Vec::new(),
        };
        let anchors = leaves.into_iter().map(|leaf| (0, (Kind::AnchorRoot, Digest(leaf)), 1));
        let others = entries.iter().enumerate().filter(|(_, entry)| entry.kind != Kind::AnchorRoot);
        let others =
            others.map(|(at, entry)| (at, (entry.kind, Digest::of(&entry.data)), entry.data.len()));
        let (mut found, mut total) = (Vec::new(), 0);
        for (index, content, size) in anchors.chain(others) {
            found.extend(unpublished.take(&content).map(|job| (job, index, total..total + size)));
            total += size;
        }
        if found.is_empty() {
            return Ok(Vec::new());
        }

        let cost = self.cost_of(&whole.origins).await?;
        let origin = Origin { sender: sender.clone(), places, root, batch: None };
        let confirm = |(job, index, bytes)| {
            let (tx_hashes, origin, cost) =
                (tx_hashes.clone(), origin.clone(), share(cost, bytes, total));
            (job, Confirmation { tx_hashes, block: last.block, index, cost, origin })
        };
        Ok(found.into_iter().map(confirm).collect())
    }

    async fn cost_of(&self, parts: &[(Hash, Place)]) -> Result<Cost> {
        let (chain, sender, mut costs) = (self.driver.chain(), &self.driver.id.sender, Vec::new());
        for (hash, place) in parts {
            let mined =
                chain.inclusion(sender, std::slice::from_ref(hash), Some(place.block)).await?;
            costs.push(mined.ok_or_else(|| Error::Nodes(format!("no receipt for {hash}")))?.cost);
        }
        Ok(costs.into_iter().sum())
    }
}
