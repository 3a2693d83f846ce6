//! When blobs are worth sending, and what a lane offers for them.

use std::time::Duration;

use l1w_chain::Wei;
use l1w_format::blobs::{BLOB_BYTES, MAX_BLOBS};

use crate::{
    Allowance, Attempt, Batch, BlobOffer, Blobs, ChainView, Estimate, Fees, Purpose, Reason,
    SendState, Situation, Wait, age,
};

pub const GAS_PER_BLOB: u64 = BLOB_BYTES as u64;
const WAIT_FOR_BLOBS: Duration = Duration::from_secs(86_400);

impl BlobOffer {
    pub fn worst_cost(self) -> Wei {
        self.max_fee.saturating_mul(Wei::from(GAS_PER_BLOB) * self.count as Wei)
    }
}

impl Estimate {
    pub fn with_blobs(self, blobs: Option<BlobOffer>) -> Self {
        let for_blobs = blobs.map_or(0, BlobOffer::worst_cost);
        Self { surcharge: self.surcharge.saturating_add(for_blobs), ..self }
    }
}

impl ChainView {
    /// What so many blobs cost now. None if the chain takes none.
    pub fn cost_of_blobs(&self, count: usize) -> Option<Wei> {
        Some(BlobOffer { count, max_fee: self.blob_fee? }.worst_cost())
    }

    /// Whether `gas` and so many blobs cost less now than `calldata_gas` does.
    pub fn are_blobs_cheaper(&self, gas: u64, count: usize, calldata_gas: u64) -> bool {
        let saved = Estimate::of_gas(calldata_gas.saturating_sub(gas));
        self.cost_of_blobs(count).is_some_and(|cost| cost < saved.cost_at(self.base_fee + self.tip))
    }
}

impl Situation<'_> {
    /// A first offer. The blob fee tends to a sixteenth of the base fee or more (EIP-7918), so it leaves room
    /// for twice that too.
    pub fn blob_offer(&self, count: usize) -> Result<BlobOffer, Reason> {
        let fee = self.view.blob_fee.ok_or(Reason::RefusedByNodes)?.max(1);
        (fee < self.policy.caps.fee_cap).ok_or(Reason::FeeAboveCap)?;
        let wanted =
            fee.saturating_mul(2).max(self.view.base_fee / 8).min(self.policy.caps.fee_cap);
        Ok(BlobOffer { count, max_fee: self.with_room_to_double(wanted, fee) })
    }

    /// `wanted`, lowered to half the cap if that is still `least`.
    fn with_room_to_double(&self, wanted: Wei, least: Wei) -> Wei {
        let half = self.policy.caps.fee_cap / 2;
        if half >= least { wanted.min(half) } else { wanted }
    }

    /// What the first attempt of a batch in blobs offers, or what to wait for. It takes at most half of what
    /// is left of the budget, so that it can be replaced.
    pub fn first_blob_fees(&self, gas: Estimate, count: usize) -> Result<(Fees, BlobOffer), Wait> {
        let (offer, Allowance { budget, funds }) =
            (self.blob_offer(count)?, self.allowance(Purpose::Work));
        let left = self.lane.budget_left(self.policy.caps.daily_budget, self.now);
        let allowance = Allowance { budget: budget.min(left / 2), funds };
        let Fees { max_fee, tip } = self.first_fees(allowance, gas.with_blobs(Some(offer)))?;
        let max_fee = self.with_room_to_double(max_fee, self.view.base_fee + tip);
        Ok((Fees { max_fee, tip }, offer))
    }

    /// The most blobs that one transaction may have now, whatever the budget. It is 0 while the lane sends none.
    pub fn blob_limit(&self) -> usize {
        self.blob_offer(1)
            .map_or(0, |_| self.lane.record.sizing.blob_limit(self.now).min(MAX_BLOBS))
    }

    /// As `blob_limit`, and within the budget of a day with nothing spent.
    pub fn most_blobs(&self, gas: u64) -> usize {
        let Ok(fees) = self.opening_fees() else { return 0 };
        let is_within_a_day = |count: &usize| {
            let cost = |offer| Estimate::of_gas(gas).with_blobs(Some(offer)).cost_at(fees.max_fee);
            self.blob_offer(*count)
                .is_ok_and(|offer| cost(offer) <= self.policy.caps.daily_budget / 2)
        };
        (1..=self.blob_limit()).take_while(is_within_a_day).count()
    }

    /// Whether a batch that was sealed in blobs, and is unsigned, goes as calldata. That may cost a hundred times
    /// as much, so it waits a day for the budget, or for nodes to name a blob fee again.
    pub fn gives_up_on(&self, batch: &Batch, blobs: &Blobs, gas: u64) -> bool {
        let count = blobs.hashes.len();
        let is_worse = count > self.blob_limit()
            || !self.view.are_blobs_cheaper(gas, count, blobs.calldata_gas);
        let has_waited = age(self.now, batch.opened_at) >= WAIT_FOR_BLOBS;
        (is_worse && self.view.blob_fee.is_some()) || (has_waited && count > self.most_blobs(gas))
    }

    /// Whether a part can be bumped and still be displaced. Each of the two doubles a blob transaction's fees.
    pub(crate) fn has_a_doubling_to_spare(&self, send: &SendState) -> bool {
        let (Attempt { envelope, worst_cost, .. }, caps) = (&send.newest, self.policy.caps);
        let budget = send.reserved() + self.lane.budget_left(caps.daily_budget, self.now);
        envelope.blobs.is_none_or(|blobs| {
            blobs.max_fee.max(envelope.fees.max_fee) <= caps.fee_cap / 4
                && *worst_cost <= budget.min(self.view.balance) / 4
        })
    }

    /// What the next attempt of a part offers for its blobs. A pool wants twice as much as before.
    pub fn replacement_blob_offer(
        &self,
        send: &SendState,
        count: usize,
    ) -> Result<BlobOffer, Reason> {
        let earlier = send.attempts().filter_map(|attempt| attempt.envelope.blobs);
        let doubled = earlier.map(|offer| offer.max_fee.saturating_mul(2)).max().unwrap_or(0);
        let max_fee = self.blob_offer(count)?.max_fee.max(doubled);
        (max_fee <= self.policy.caps.fee_cap).ok_or(Reason::FeeAboveCap)?;
        Ok(BlobOffer { count, max_fee })
    }
}
