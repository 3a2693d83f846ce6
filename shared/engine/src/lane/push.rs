//! Gets unmined transactions mined: resends, fee bumps and displacement.

use super::{Facts, LaneRun};
use crate::Result;
use crate::model::{Batch, Cargo, Live, Progress, Reason, Stored};
use crate::ports::{Call, Reach, SendOutcome};
use crate::rules::{Allowance, Nudge, needs_resend, nudge, opening_fees, replacement_fees};

pub enum Pushed {
    /// With what holds the part up, if money does.
    Unmined(Option<Reason>),
    /// The nodes refuse it, because they take its nonce to be used.
    NonceUsed,
}

impl LaneRun<'_> {
    pub(super) async fn push(
        &self,
        batch: &mut Stored<Batch>,
        place: usize,
        mut live: Live,
        facts: &mut Facts,
    ) -> Result<Pushed> {
        let reorganised_out = live.mined.take().is_some();
        if !reorganised_out && !needs_resend(&live, &facts.outlook) {
            return Ok(Pushed::Unmined(None));
        }
        let cargo = match live.newest.displaces {
            true => &Cargo::Empty,
            false => &batch.parts[place].cargo,
        };
        let call = self.call_for(batch.id, cargo).await?;
        let answer = self.chain().broadcast(&live, &call, Reach::EveryNode).await?;
        if answer == SendOutcome::NonceUsed {
            return Ok(Pushed::NonceUsed);
        }
        let nudge = nudge(&live, &facts.outlook, answer);
        live.sent |= answer == SendOutcome::Taken;
        self.save_progress(batch, place, live.clone()).await?;

        Ok(Pushed::Unmined(match nudge {
            Some(nudge) => self.replace(batch, place, live, call, nudge, facts).await?,
            None => (answer == SendOutcome::InsufficientFunds).then_some(Reason::InsufficientFunds),
        }))
    }

    pub(super) async fn save_progress(
        &self,
        batch: &mut Stored<Batch>,
        place: usize,
        live: Live,
    ) -> Result<()> {
        if batch.parts[place].live() == Some(&live) {
            return Ok(());
        }
        batch.moments.mined = live.mined.as_ref().map(|_| self.engine.host.now());
        batch.parts[place].progress = Progress::Live(live);
        self.records().save_first(batch).await
    }

    /// Stores a further attempt on the same nonce, then broadcasts it.
    async fn replace(
        &self,
        batch: &mut Stored<Batch>,
        place: usize,
        mut live: Live,
        stuck: Call,
        nudge: Nudge,
        facts: &mut Facts,
    ) -> Result<Option<Reason>> {
        let shrunk = (nudge == Nudge::Displace).then_some((stuck.data.len() / 2, facts.now));
        let call = match nudge {
            Nudge::Bump | Nudge::AddGas => stuck,
            Nudge::Displace => self.call_for(batch.id, &Cargo::Empty).await?,
        };
        let estimate = match self.chain().estimate(&self.id.sender, &call, &live.stake).await {
            // A call that would now revert has no estimate, and its nonce must be used all the same.
            Err(_) if matches!(batch.parts[place].cargo, Cargo::Contract { .. }) => {
                live.newest.estimate()
            }
            estimate => estimate?,
        };
        if nudge == Nudge::AddGas && estimate.gas <= live.newest.envelope.gas_limit {
            return Ok(None);
        }
        let held = live.reserved();
        // By the count alone, a later part could spend what the first one needs.
        let first_in_line = live.nonce <= facts.outlook.mined_nonce
            && facts.lowest_unmined.is_none_or(|lowest| live.nonce <= lowest);
        let allowance = Allowance {
            budget: held
                + if first_in_line { facts.budget_to_unblock() } else { facts.allowance().budget },
            funds: live.stake.spare.unwrap_or(facts.outlook.balance.saturating_sub(call.value)),
        };
        let fees = replacement_fees(live.newest.envelope.fees, &facts.outlook, facts.caps.fee_cap)
            .or_else(|reason| match nudge {
                Nudge::Bump => Err(reason),
                // No pool holds an attempt that every node refuses, so there is nothing to outbid.
                Nudge::AddGas | Nudge::Displace => opening_fees(&facts.outlook, facts.caps.fee_cap)
                    .map(|fees| (facts.outlook.base_fee + fees.tip, fees)),
            })
            .and_then(|(least, wanted)| allowance.afford(estimate, wanted, least));
        let Ok(fees) = fees else { return Ok(fees.err()) };

        let mut attempt =
            self.attempt(&call, live.nonce, estimate, fees, &mut live.stake, facts).await?;
        attempt.displaces = nudge == Nudge::Displace || live.newest.displaces;
        live.replace_with(attempt);
        let extra = live.reserved() - held;
        batch.parts[place].progress = Progress::Live(live);
        let (budget, now) = (facts.caps.daily_budget, self.engine.host.now());
        self.commit(batch, &mut facts.lane, |lane| {
            let affordable = lane.ledger.left(budget, now) >= extra;
            lane.ledger.reserve(extra);
            lane.shrunk = shrunk.or(lane.shrunk);
            affordable
        })
        .await?;
        tracing::info!(batch = %batch.id, ?nudge, "replaced a stuck transaction");
        self.send_stored(batch, &[(place, call)]).await?;
        Ok(None)
    }
}
