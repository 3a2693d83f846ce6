//! Makes sure that no forgotten transaction can still land.

use std::time::Duration;

use tokio::time::Instant;

use crate::lane::{Facts, LaneRun};
use crate::model::{Batch, Cargo, LaneRecord, Reason, Stored};
use crate::ports::Outlook;
use crate::{Error, Result};

const WATCH_TIME: Duration = Duration::from_secs(60);

impl LaneRun<'_> {
    /// None once nothing that was signed before can still land, and all that did is final.
    pub(super) async fn fence(&self, facts: &mut Facts) -> Result<Option<Reason>> {
        if facts.lane.halt.as_ref().is_none_or(|halt| halt.fenced_at.is_none()) {
            // A forgotten transaction may spend a coin that this table never knew.
            self.rescan(facts).await?;
        }
        let before = facts.lane.value.clone();
        let Outlook { head, mined_nonce, .. } = facts.outlook;
        facts.lane.halt().fenced_at.get_or_insert(head);
        // Only then does the lane know, without any count, which nonces the blocks must show.
        let was_all_final = facts.lane.is_all_final();
        let unknown = self.chain().unknown_transactions(&facts.lane, head).await?;
        facts.lane.halt().fence = Some(self.chain().fence(&facts.lane, &facts.outlook, &unknown));
        facts.lane.pass_over_to(mined_nonce);
        if facts.lane.value != before {
            self.records().save_first(&mut facts.lane).await?;
        }

        let watched = self.watch(facts, Instant::now() + WATCH_TIME).await?;
        let fence = self.chain().fence(&facts.lane, &facts.outlook, &unknown);
        let unfenced = fence.saturating_sub(facts.lane.next_nonce);
        let queued = self.unlanded(&facts.lane).await?;
        let is_fence =
            |batch: &Stored<Batch>| batch.parts.iter().any(|part| part.cargo == Cargo::Empty);
        if unfenced > 0 && queued.as_ref().is_some_and(|batches| !batches.iter().any(is_fence)) {
            self.enqueue(vec![Cargo::Empty; unfenced as usize], facts, |_| true).await?;
        }
        let last_frame = unknown.iter().rfind(|tx| tx.frame(&self.id.sender).is_some());
        let settled = unfenced == 0
            && queued.is_some()
            && was_all_final
            && facts.lane.is_all_final()
            && last_frame.is_none_or(|tx| tx.place.block <= facts.outlook.finalized);
        if !settled
            && unfenced == 0
            && facts.lane.ledger.reserved == 0
            && !facts.lane.passed_over.is_empty()
        {
            // Others used the last nonces; one more of our own shows when those are final.
            self.enqueue(vec![Cargo::Empty], facts, |_| true).await?;
        }
        Ok((!settled).then(|| watched.blocked.unwrap_or(Reason::AwaitingFinality)))
    }

    /// The sealed batches with unsigned parts, or None while the index does not show them all.
    async fn unlanded(&self, lane: &LaneRecord) -> Result<Option<Vec<Stored<Batch>>>> {
        let listed = self.records().list_all(&Batch::active_list(&self.id)).await?;
        let keys: Vec<_> = listed.into_iter().map(|listed| listed.key).collect();
        let batches = self.records().get_all::<Batch>(&keys).await?.into_iter().flatten();
        let batches: Vec<_> = batches.filter(|batch| batch.unsigned_parts() > 0).collect();
        let shown: usize = batches.iter().map(|batch| batch.unsigned_parts()).sum();
        Ok((shown == lane.unsigned).then_some(batches))
    }

    pub(super) async fn unlanded_batches(&self, lane: &LaneRecord) -> Result<Vec<Stored<Batch>>> {
        self.unlanded(lane).await?.ok_or(Error::Overtaken)
    }
}
