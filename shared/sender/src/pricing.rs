//! What a lane offers for a transaction, within its caps and its funds.

use l1w_chain::Wei;

use crate::fees::replacement_fees;
use crate::limits::ECONOMICAL_PART_BYTES;
use crate::{
    Account, Allowance, Estimate, Fees, Lane, Millis, Purpose, Reason, SendOutcome, SendState,
    Situation, Wait, opening_fees,
};

impl Lane {
    /// Reservations carry over midnight, so no UTC day pays more than its budget.
    pub fn budget_left(&self, daily_budget: Wei, now: Millis) -> Wei {
        daily_budget.saturating_sub(self.record.spending.today(now)).saturating_sub(self.reserved())
    }

    /// Reservations for new work never take the last quarter. That is kept for the bump, gap filler or
    /// witness without which they could not be released.
    pub(crate) fn budget_for(&self, purpose: Purpose, daily_budget: Wei, now: Millis) -> Wei {
        let kept = if purpose == Purpose::Work { daily_budget / 4 } else { 0 };
        let unreserved = (daily_budget - kept).saturating_sub(self.reserved());
        self.budget_left(daily_budget, now).min(unreserved)
    }
}

impl Situation<'_> {
    pub fn opening_fees(&self) -> Result<Fees, Reason> {
        opening_fees(self.view, self.policy.caps.fee_cap)
    }

    pub fn allowance(&self, purpose: Purpose) -> Allowance {
        let funds = match &self.lane.record.account {
            Account::Coins(utxos) => utxos.funds(self.view),
            // The balance has yet to pay for what is unmined, which the reservations bound.
            Account::Nonces(_) if purpose == Purpose::Work && self.in_flight() > 0 => {
                self.view.balance.saturating_sub(self.lane.reserved())
            }
            Account::Nonces(_) => self.view.balance,
        };
        let budget = self.lane.budget_for(purpose, self.policy.caps.daily_budget, self.now);
        Allowance { budget, funds }
    }

    /// The allowance for a frame of `bytes`, of a batch that has `unsigned_bytes` to send in all. A batch
    /// that cannot finish today leaves a tenth of the daily budget to jobs that can.
    pub fn allowance_for_frame(
        &self,
        estimate: Estimate,
        bytes: usize,
        unsigned_bytes: usize,
    ) -> Allowance {
        let Allowance { budget, funds } = self.allowance(Purpose::Work);
        let daily_budget = self.policy.caps.daily_budget;
        let cost = estimate.cost_at(self.view.base_fee + self.view.tip);
        let whole_cost = cost.saturating_mul(unsigned_bytes as Wei) / bytes.max(1) as Wei;
        let unspent = daily_budget.saturating_sub(self.lane.record.spending.today(self.now));
        let kept = if whole_cost > unspent { daily_budget / 10 } else { 0 };
        let left = self.lane.budget_left(daily_budget, self.now);
        Allowance { budget: budget.min(left.saturating_sub(kept)), funds }
    }

    /// What a first attempt offers within `allowance`, or what to wait for.
    pub fn first_fees(&self, allowance: Allowance, estimate: Estimate) -> Result<Fees, Wait> {
        let fees = self.opening_fees()?;
        let awaits_change = self.lane.record.coins().is_some_and(|utxos| !utxos.locks.is_empty());
        allowance.afford(estimate, fees, self.view.base_fee + fees.tip).map_err(|why| match why {
            // Until the transactions in flight are mined, the funds that are left are only a guess.
            Reason::InsufficientFunds if self.in_flight() > 0 || awaits_change => Wait::NextBlock,
            why => why.into(),
        })
    }

    /// The size to which a frame of `bytes` must be cut, if no day's budget could pay for it whole.
    pub fn size_within_a_day(&self, estimate: Estimate, bytes: usize) -> Option<usize> {
        let cost = estimate.cost_at(self.opening_fees().ok()?.max_fee);
        let most = self.policy.caps.daily_budget / 2;
        let size = (most.saturating_mul(bytes as Wei) / cost.max(1)).min(bytes as Wei) as usize;
        Some(size.max(ECONOMICAL_PART_BYTES)).filter(|size| *size < bytes)
    }

    /// What the next attempt of a part offers. `value` is what the attempt sends beside its fee, and
    /// `has_blobs` is its sort.
    pub fn replacement_fees(
        &self,
        send: &SendState,
        estimate: Estimate,
        value: Wei,
        has_blobs: bool,
    ) -> Result<Fees, Reason> {
        // By the count alone, a later part could spend what the first one needs.
        let sends = self.lane.batches.iter().flat_map(|batch| batch.signed_parts());
        let mut unmined = sends.filter(|(_, other)| other.tracking.mined.is_none());
        let holds_up_the_rest =
            send.nonce <= self.mined_nonce() && unmined.all(|(_, other)| send.nonce <= other.nonce);
        let budget = match holds_up_the_rest {
            true => self.lane.budget_left(self.policy.caps.daily_budget, self.now),
            false => self.allowance(Purpose::Work).budget,
        };
        let spare = send.funding.as_ref().map(|funding| funding.spare);
        let allowance = Allowance {
            budget: send.reserved() + budget,
            funds: spare.unwrap_or(self.view.balance.saturating_sub(value)),
        };

        let answer = self.view.answers.nonces.get(&send.nonce).and_then(|nonce| nonce.broadcast);
        // Only an attempt of its own sort can be in the pool that it goes to.
        let Some(rival) = send.attempts().find(|attempt| attempt.has_blobs() == has_blobs) else {
            let fees = self.opening_fees()?;
            return allowance.afford(estimate, fees, self.view.base_fee + fees.tip);
        };
        let may_be_pooled = matches!(
            answer,
            Some(SendOutcome::Taken | SendOutcome::Underpriced | SendOutcome::OtherSort)
        );
        let outbid =
            replacement_fees(rival.envelope.fees, has_blobs, self.view, self.policy.caps.fee_cap)
                .and_then(|(least, wanted)| allowance.afford(estimate, wanted, least));
        outbid.or_else(|reason| {
            // No pool holds an attempt that every node refuses, so there is nothing to outbid.
            let fees = if may_be_pooled { Err(reason) } else { self.opening_fees() }?;
            let fees = allowance.afford(estimate, fees, self.view.base_fee + fees.tip)?;
            let is_other = estimate.gas != send.newest.envelope.gas_limit;
            is_other.then_some(fees).ok_or(reason)
        })
    }
}
