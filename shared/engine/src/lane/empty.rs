//! Empty transactions that a lane's other transactions wait on: gap fillers and witnesses.

use super::{Facts, LaneRun};
use crate::Result;
use crate::limits::MAX_IN_FLIGHT;
use crate::model::{Batch, Cargo, LaneRecord, Live, Progress, Reason, Stake, Stored, Witnesses};
use crate::rules::Allowance;

/// How far the search goes past the claim that a nonce is used before a witness is sent. It doubles with
/// each witness, since the claim may be false and each costs money.
const WITNESS_WAIT_BLOCKS: u64 = 4;
const MAX_DOUBLINGS: u32 = 16;

impl LaneRun<'_> {
    /// Uses up a nonce that the lane passed over and a reorganisation has freed.
    pub(super) async fn fill_gap(&self, facts: &mut Facts) -> Result<Option<Reason>> {
        let nonce = facts.outlook.mined_nonce;
        if !facts.lane.has_passed_over(nonce) {
            return Ok(None);
        }
        let take_nonce = |lane: &mut LaneRecord| {
            let is_free = lane.has_passed_over(nonce);
            lane.reclaim(nonce..nonce + 1);
            is_free
        };
        self.send_empty("filling a nonce gap", nonce, facts, take_nonce).await
    }

    /// Only a final transaction on a later nonce proves that a nonce went without one, and an idle lane
    /// sends none. So it sends an empty one as a witness.
    pub(super) async fn send_witness_if_due(
        &self,
        live: &Live,
        facts: &mut Facts,
    ) -> Result<Option<Reason>> {
        let (Some(called_used_at), Some(search)) = (live.called_used_at, &live.search) else {
            return Ok(None);
        };
        let (count, since) = facts.lane.witnesses.map_or((0, called_used_at), |earlier| {
            (earlier.count, earlier.last_signed_at_block.max(called_used_at))
        });
        let due = since + (WITNESS_WAIT_BLOCKS << count.min(MAX_DOUBLINGS));
        if search.block < due.max(facts.outlook.finalized)
            || facts.lane.awaits_later_than(live.nonce)
            || facts.in_flight() >= MAX_IN_FLIGHT
            || !facts.admits(&Cargo::Empty)
        {
            return Ok(None);
        }
        let (nonce, head) = (facts.lane.next_nonce, facts.outlook.head);
        let take_nonce = |lane: &mut LaneRecord| {
            lane.witnesses = Some(Witnesses { count: count + 1, last_signed_at_block: head });
            std::mem::replace(&mut lane.next_nonce, nonce + 1) == nonce
        };
        self.send_empty("asking the chain what used a nonce", nonce, facts, take_nonce).await
    }

    /// It may spend the part of the budget that new batches leave alone.
    async fn send_empty(
        &self,
        purpose: &str,
        nonce: u64,
        facts: &mut Facts,
        take_nonce: impl Fn(&mut LaneRecord) -> bool,
    ) -> Result<Option<Reason>> {
        if facts.awaits_stranger_on(nonce) || facts.awaits_recovery() {
            return Ok(None);
        }
        let id = self.new_batch_id();
        let call = self.call_for(id, &Cargo::Empty).await?;
        let estimate = self.estimate(&call).await?;
        let allowance =
            Allowance { budget: facts.budget_to_unblock(), funds: facts.outlook.balance };
        let fees = facts.opening_within(allowance, estimate);
        let Ok(fees) = fees else { return Ok(fees.err()) };

        // Only a chain with nonces has gaps and witnesses, and there no coins are staked.
        let mut stake = Stake::default();
        let attempt = self.attempt(&call, nonce, estimate, fees, &mut stake, facts).await?;
        let (cost, budget, now) = (attempt.worst_cost, facts.caps.daily_budget, facts.now);
        let mut batch = Stored::new(Batch::jobless(id, self.id.clone(), now, vec![Cargo::Empty]));
        batch.parts[0].progress =
            Progress::Live(Live::new(attempt, stake, facts.outlook.finalized));
        self.commit(&mut batch, &mut facts.lane, |lane| {
            let affordable = lane.ledger.left(budget, now) >= cost;
            lane.ledger.reserve(cost);
            take_nonce(lane) && affordable
        })
        .await?;
        tracing::warn!(lane = %self.id, nonce, "{purpose}");
        self.send_stored(&mut batch, &[(0, call)]).await?;
        Ok(None)
    }
}
