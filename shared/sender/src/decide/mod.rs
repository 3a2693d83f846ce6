//! What a lane does next. `docs/guarantees.md` has a row for each step here.

mod batching;
mod evidence;
mod foreign;
mod sorts;
mod stalls;

pub use batching::{Load, hold_back};

use crate::limits::{GRACE, MAX_SIGNED_PARTS};
use crate::{
    Action, Batch, BatchEvent, Content, Event, NonceAnswers, Phase, Purpose, Reason, SendOutcome,
    SendState, Situation, Wait, age,
};

/// How many final batches may await their confirmation while the lane is busy sealing new ones.
const MAX_UNCONFIRMED: usize = 32;

/// The actions that are due, the most urgent first. A driver takes the first that is not a wait, and
/// asks again; it is done when only waits are left.
pub fn decide(at: Situation) -> Vec<Action> {
    // 1. Nothing is decided on records that do not fit together.
    if crate::reindex::is_due(at) {
        return vec![Action::Reindex];
    }
    // 2. Take in what others have done with the key, and halt if that was a frame.
    if let Some(action) = foreign::review(at) {
        return vec![action];
    }
    // 3. A gap in the nonces holds up everything after it.
    let mut actions = Vec::from_iter(fill_gap(at));

    let mut has_parts_queued = false;
    for batch in &at.lane.batches {
        // 4. Parts that lack a nonce get one.
        let signing = sign_next(at, batch);
        has_parts_queued |= signing == Some(Action::Wait(Wait::NextBlock));
        actions.extend(signing);
        // 5. Parts that have one are followed until final blocks settle it.
        let mut signed: Vec<_> = batch.signed_parts().collect();
        signed.sort_by_key(|(_, send)| send.nonce);
        actions.extend(
            signed
                .into_iter()
                .filter_map(|(content, send)| follow(at, SignedPart { batch, content, send })),
        );
        actions.extend(stalls::standing_refusal(at, batch));
    }
    // 6. Waiting jobs become a batch.
    actions.extend(batching::next_batch(at, has_parts_queued));
    // 7. The jobs of final batches are marked. Status reads are right without that, so it comes last.
    actions.extend(confirm(at));
    actions
}

/// A part that has a nonce, in its batch.
#[derive(Clone, Copy)]
struct SignedPart<'a> {
    batch: &'a Batch,
    content: &'a Content,
    send: &'a SendState,
}

impl SignedPart<'_> {
    fn record(self, event: BatchEvent) -> Action {
        Action::Record(Event::Batch(self.batch.id, event))
    }

    /// None if nothing changes.
    fn track(self, change: impl FnOnce(&mut crate::Tracking)) -> Option<Action> {
        let mut tracking = self.send.tracking.clone();
        change(&mut tracking);
        (tracking != self.send.tracking)
            .then(|| self.record(BatchEvent::Tracked(self.send.nonce, tracking.into())))
    }
}

fn fill_gap(at: Situation) -> Option<Action> {
    let nonce = at.mined_nonce();
    sign_empty(at, Purpose::GapFiller, nonce).filter(|_| at.lane.record.has_passed_over(nonce))
}

fn sign_empty(at: Situation, purpose: Purpose, nonce: u64) -> Option<Action> {
    match at.view.answers.nonces.get(&nonce).and_then(|answers| answers.unsigned) {
        Some(wait) => Some(Action::Wait(wait)),
        None if at.awaits_foreign_on(nonce) || !at.lane.is_consistent() => None,
        None => Some(Action::SignEmpty(purpose, nonce)),
    }
}

fn sign_next(at: Situation, batch: &Batch) -> Option<Action> {
    let content = batch.first_unsigned()?;
    if let Some(wait) = at.view.answers.unsigned.get(&batch.id) {
        return Some(Action::Wait(*wait));
    }
    if !at.admits(content) {
        return Some(Action::Wait(Wait::NextBlock));
    }
    if batch.signed_parts().count() >= MAX_SIGNED_PARTS {
        return None;
    }
    let Some(frame) = content.frame() else { return Some(Action::Sign(batch.id)) };
    let smallest = batch.smallest_piece(frame);
    Some(if at.lane.record.sizing.holds_back(smallest, at.now) {
        Action::Wait(Reason::RefusedByNodes.into())
    } else if let Some(piece) = at.cut_for(frame.bytes(), smallest) {
        Action::Record(Event::Batch(batch.id, BatchEvent::Split(piece)))
    } else {
        Action::Sign(batch.id)
    })
}

/// A node's count only suggests what to try first, since it may be too high or too low. It never stops
/// a part that no block shows from being sent again.
fn follow(at: Situation, part: SignedPart) -> Option<Action> {
    let (batch, nonce, tracking) = (part.batch.id, part.send.nonce, &part.send.tracking);
    let unasked = NonceAnswers::default();
    let answers = at.view.answers.nonces.get(&nonce).unwrap_or(&unasked);
    if answers.is_new {
        return match answers.broadcast {
            None if sorts::is_behind_other_sort(at, part) => None,
            None => Some(Action::Broadcast(batch, nonce)),
            Some(answer) => part.track(|tracking| tracking.sent |= answer == SendOutcome::Taken),
        };
    }

    let is_refused_as_used = answers.broadcast == Some(SendOutcome::NonceUsed);
    let lock = at.lane.record.coins().and_then(|utxos| utxos.lock_of(nonce));
    let is_spent = lock.is_some_and(|lock| lock.decided_by.is_some());
    if nonce < at.mined_nonce() || is_spent || is_refused_as_used {
        let awaits_finality =
            tracking.mined.as_ref().is_some_and(|mined| mined.block > at.view.finalized);
        if !answers.is_inspected && (is_refused_as_used || !awaits_finality) {
            return Some(Action::Inspect(batch, nonce));
        }
        let action = evidence::weigh(at, part, answers);
        if tracking.mined.is_some() || !matches!(action, None | Some(Action::Wait(_))) {
            return action;
        }
        return stalls::push(at, part, answers).or(action);
    }
    stalls::push(at, part, answers)
}

fn confirm<'a>(at: Situation<'a>) -> impl Iterator<Item = Action> + 'a {
    let is_sealing = at.lane.record.last_seal.is_some_and(|(then, _)| age(at.now, then) < GRACE);
    let is_finished = |batch: &&Batch| matches!(batch.phase, Phase::Sealed(_)) && batch.is_final();
    let finished = move || at.lane.batches.iter().filter(is_finished);
    let due = finished().count().saturating_sub(if is_sealing { MAX_UNCONFIRMED } else { 0 });
    finished().take(due).map(|batch| Action::Confirm(batch.id))
}
