//! The first half of recovery: a halted lane sees to it that no transaction which the table has forgotten
//! can still land. It uses up every nonce that one could have, or spends every coin.

use l1w_chain::SentTx;

use crate::limits::MAX_IN_FLIGHT;
use crate::{Account, Content, Event, LaneRecord, Situation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Record(Event),
    /// Queue so many empty transactions.
    SendEmpty(usize),
    /// The lane's usual decisions have work to finish first.
    Wait,
    /// Every transaction of the key is final, so its history can be read. That may show more to use up.
    ReadHistory,
}

/// Every batch with an unsigned part must be in hand.
pub fn next_step(at: Situation) -> Step {
    let (record, head, mined) = (&at.lane.record, at.view.head, at.mined_nonce());
    let halt = record.halt.as_ref();
    // No lane signs further than this past the nonces that it has seen mined.
    let Some(below) = halt.and_then(|halt| halt.use_up_below) else {
        let below = mined + MAX_IN_FLIGHT;
        return Step::Record(Event::RecoveryAdvanced { head, below, used: mined });
    };
    if record.nonces().is_some() && mined > record.next_nonce {
        return Step::Record(Event::RecoveryAdvanced { head, below, used: mined });
    }
    let mut queued = at.lane.batches.iter().filter_map(|batch| batch.first_unsigned());
    if !at.lane.is_consistent() || queued.any(|content| *content == Content::Empty) {
        return Step::Wait;
    }
    let began_at = halt.and_then(|halt| halt.recovery_began_at);
    match &record.account {
        Account::Nonces(_) if record.next_nonce < below => {
            Step::SendEmpty((below - record.next_nonce) as usize)
        }
        _ if !at.lane.is_settled() => Step::Wait,
        // Others used the last nonces; one more of the lane's own shows when those are final.
        Account::Nonces(nonces) if !nonces.passed_over.is_empty() => Step::SendEmpty(1),
        Account::Coins(utxos) if utxos.spendable_by(began_at).next().is_some() => {
            Step::SendEmpty(1)
        }
        Account::Coins(utxos) if utxos.height() < began_at => Step::Wait,
        _ => Step::ReadHistory,
    }
}

impl LaneRecord {
    /// Whether a transaction of a halted lane's key may be one that the table has forgotten.
    pub fn may_have_forgotten(&self, tx: &SentTx) -> bool {
        self.halt.as_ref().is_some_and(|halt| {
            let is_lost = tx.nonce >= halt.from_nonce || halt.lost_nonces.contains(&tx.nonce);
            (is_lost || self.coins().is_some()) && !halt.known.contains(&tx.hash)
        })
    }
}

/// The count that recovery began with may have been too low. Then the key's history shows a forgotten
/// transaction so late that further nonces must be used up.
pub fn after_reading(record: &LaneRecord, head: u64, history: &[SentTx]) -> Option<Event> {
    let halt = record.halt.as_ref().filter(|_| record.nonces().is_some())?;
    let is_forgotten = |tx: &&SentTx| {
        let is_old = Some(tx.place.block) <= halt.recovery_began_at;
        record.may_have_forgotten(tx) && (is_old || tx.frame(&record.id.sender).is_some())
    };
    let used = history.iter().rfind(is_forgotten)?.nonce + 1;
    let below = used + MAX_IN_FLIGHT;
    (Some(below) > halt.use_up_below).then_some(Event::RecoveryAdvanced { head, below, used })
}
