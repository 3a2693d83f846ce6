use std::collections::{BTreeMap, BTreeSet};

use l1w_chain::Wei;

use super::{Batch, BatchId, LaneRecord, Summary, UtxoSet};

/// A lane and its unfinished batches. What it has reserved, opened or left unsigned is derived from
/// the batches, and is stored nowhere else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    pub record: LaneRecord,
    /// Of every batch that is not done.
    pub summaries: BTreeMap<BatchId, Summary>,
    /// The batches that were read in full, oldest first. Decisions are made only for these.
    pub batches: Vec<Batch>,
    /// Those of the record's recent batches that the index now shows as they are.
    pub(crate) indexed: BTreeSet<BatchId>,
    /// The XOR of the checksums of `summaries`.
    pub(crate) checksum: u64,
}

impl Lane {
    /// `listed` is what the index shows. `batches` were read directly, and so overrule it.
    pub fn new(
        record: LaneRecord,
        listed: BTreeMap<BatchId, Summary>,
        mut batches: Vec<Batch>,
    ) -> Self {
        let (mut summaries, mut indexed) = (listed, BTreeSet::new());
        for batch in &batches {
            let summary = batch.summary();
            let shown = match summary {
                Some(summary) => summaries.insert(batch.id, summary),
                None => summaries.remove(&batch.id),
            };
            let [shown, actual] =
                [shown, summary].map(|of| of.unwrap_or_default().checksum(batch.id));
            indexed.extend((shown == actual).then_some(batch.id));
        }
        batches.retain(|batch| summaries.contains_key(&batch.id));
        batches.sort_by_key(|batch| (batch.opened_at, batch.id));
        let checksum = summaries.iter().fold(0, |all, (id, summary)| all ^ summary.checksum(*id));
        Self { record, summaries, batches, indexed, checksum }
    }

    /// False if a batch is missing or out of date, so that the totals cannot be trusted.
    pub fn is_consistent(&self) -> bool {
        self.record.index_check.checksum == Some(self.checksum)
    }

    pub fn batch(&self, id: BatchId) -> Option<&Batch> {
        self.batches.iter().find(|batch| batch.id == id)
    }

    /// The worst-case cost of every part that is signed and not yet final.
    pub fn reserved(&self) -> Wei {
        self.summaries.values().map(|batch| batch.reserved).fold(0, Wei::saturating_add)
    }

    pub fn open_batches(&self) -> impl Iterator<Item = (BatchId, &Summary)> {
        self.summaries.iter().filter(|(_, batch)| batch.is_open).map(|(id, batch)| (*id, batch))
    }

    /// How many of the lane's latest nonces no receipt or block has shown to be used. Unlike a node's count,
    /// this cannot take a pool for a block. It is too high while batches that are not in hand are partly mined.
    pub fn nonces_unproven(&self) -> u64 {
        let Some(nonces) = self.record.nonces() else { return 0 };
        let summaries = self.summaries.values().filter(|batch| batch.signed > 0);
        let whole = summaries.filter_map(|batch| Some(batch.mined?.0 + 1));
        let sends = self.batches.iter().flat_map(Batch::signed_parts).map(|(_, send)| send);
        let parts = sends.filter(|send| send.tracking.mined.is_some()).map(|send| send.nonce + 1);
        let foreign = nonces.passed_over.last().map(|range| range.end);
        let proven = whole.chain(parts).chain(foreign).fold(self.record.final_nonce, u64::max);
        self.record.next_nonce.saturating_sub(proven)
    }

    /// A number that changes as any search of the chain's blocks gets further.
    pub fn search_progress(&self) -> u64 {
        let foreign = self.record.nonces().and_then(|nonces| Some(nonces.foreign_search?.read_to));
        let sends = self.batches.iter().flat_map(Batch::signed_parts);
        let own = sends.filter_map(|(_, send)| Some(send.tracking.search.as_ref()?.block));
        let coins = self.record.coins().and_then(UtxoSet::height);
        own.chain(foreign).chain(coins).fold(0, u64::wrapping_add)
    }

    /// Whether every transaction that the lane has signed is settled.
    pub fn is_settled(&self) -> bool {
        self.is_consistent() && self.summaries.values().all(|batch| batch.signed == 0)
    }

    /// Whether the lane has nothing to send, and nothing that could still cost it money.
    pub fn is_at_rest(&self) -> bool {
        self.is_consistent() && !self.summaries.values().any(Summary::is_outstanding)
    }
}
