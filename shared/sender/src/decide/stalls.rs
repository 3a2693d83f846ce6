//! Gets a signed part into a block: by sending it again, paying more, or making it smaller. All of that
//! happens on the part's own nonce, so only one attempt is ever paid for.

use super::SignedPart;
use crate::limits::{ECONOMICAL_PART_BYTES, MAX_REPLACED_ATTEMPTS, SMALLEST_PART_BYTES};
use crate::{
    Action, Batch, Carries, Content, NonceAnswers, Reason, Replacement, SendOutcome, Situation,
    Wait,
};

/// How many blocks an attempt gets before it is overdue.
const PATIENCE_BLOCKS: u64 = 3;
/// Past this many attempts only a higher market price earns a bump.
const MAX_SPECULATIVE_ATTEMPTS: usize = 16;

/// How many blocks a part stays stalled before each remedy. Small parts cost more a byte, and an empty
/// transaction buys nothing, so each comes later than the one before.
#[derive(Clone, Copy)]
struct Patience {
    to_halve: u64,
    to_halve_small: u64,
    to_give_up: u64,
}

impl Patience {
    fn after(answer: SendOutcome) -> Self {
        match answer {
            SendOutcome::TooLarge => Self { to_halve: 0, to_halve_small: 0, to_give_up: 0 },
            // Bumps get the first chance, since a pool may only be busy.
            SendOutcome::Taken | SendOutcome::Underpriced | SendOutcome::NonceUsed => {
                Self { to_halve: 6, to_halve_small: 24, to_give_up: 48 }
            }
            SendOutcome::GasTooLow | SendOutcome::InsufficientFunds | SendOutcome::Unknown => {
                Self { to_halve: 0, to_halve_small: 12, to_give_up: 24 }
            }
        }
    }
}

pub fn push(at: Situation, part: SignedPart, answers: &NonceAnswers) -> Option<Action> {
    let (batch, send, view) = (part.batch.id, part.send, at.view);
    let since = send.newest.signed_at_block.max(send.tracking.pooled_at.unwrap_or(0));
    let waited = view.head.saturating_sub(since);
    let Some(answer) = answers.broadcast else {
        let may_be_dropped = !send.tracking.sent
            || send.tracking.mined.is_some()
            || at.pending_nonce() <= send.nonce
            || waited > 1;
        return may_be_dropped.then_some(Action::Broadcast(batch, send.nonce));
    };
    if answer == SendOutcome::NonceUsed {
        return wait_for_evidence(at, part);
    }

    let fees = send.newest.envelope.fees;
    let is_outbid = fees.max_fee <= view.base_fee;
    let pays_the_market = !is_outbid && fees.tip.min(fees.max_fee - view.base_fee) >= view.tip;
    let lacks_funds = answer == SendOutcome::InsufficientFunds
        && view.balance < send.newest.worst_cost + part.content.value();
    let is_first = send.nonce <= at.mined_nonce();
    let is_overdue = waited >= if answer == SendOutcome::TooLarge { 1 } else { PATIENCE_BLOCKS };
    // Neither price nor money nor an earlier part explains why it is in no block.
    let is_stalled =
        is_first && !lacks_funds && (pays_the_market || answer == SendOutcome::TooLarge);

    let progress = part.track(|tracking| {
        let is_first_taken = answer == SendOutcome::Taken && !tracking.sent;
        if is_first_taken || tracking.mined.take().is_some() {
            tracking.sent = true;
            tracking.pooled_at = Some(view.head);
            tracking.stalled_since = None;
        } else {
            let since = tracking.stalled_since.or(is_overdue.then_some(view.head));
            tracking.stalled_since = since.filter(|_| is_stalled);
        }
    });
    if progress.is_some() {
        return progress;
    }

    let stalled_for = send.tracking.stalled_since.map(|since| view.head.saturating_sub(since));
    let patience = Patience::after(answer);
    let displacement = known_too_large(at, part)
        .filter(|_| waited > 0)
        .or_else(|| smaller(at, part, answer, stalled_for.filter(|_| is_overdue)?, patience));
    let may_speculate = send.earlier.len() < MAX_SPECULATIVE_ATTEMPTS;
    let replacement = displacement.map(Replacement::Displace).or(match answer {
        _ if waited == 0 || lacks_funds => None,
        SendOutcome::GasTooLow => Some(Replacement::AddGas),
        SendOutcome::Underpriced if may_speculate => Some(Replacement::Bump),
        _ if is_outbid => Some(Replacement::Bump),
        _ if is_first && is_overdue && !pays_the_market => Some(Replacement::Bump),
        SendOutcome::Taken | SendOutcome::Unknown if is_first && is_overdue && may_speculate => {
            Some(Replacement::Bump)
        }
        _ => None,
    });

    // Half of the room in the batch's record is kept for the part that holds up the others.
    let replaced: usize = part.batch.signed_parts().map(|(_, send)| send.earlier.len()).sum();
    let has_room = replaced < MAX_REPLACED_ATTEMPTS / if is_first { 1 } else { 2 };

    match (replacement.filter(|_| has_room), answers.unsigned) {
        (Some(how), None) if at.lane.is_consistent() => {
            Some(Action::Replace(batch, send.nonce, how))
        }
        (_, Some(wait @ Wait::Blocked(_))) => Some(Action::Wait(wait)),
        _ if answer == SendOutcome::InsufficientFunds && !is_stalled => {
            Some(Action::Wait(Reason::InsufficientFunds.into()))
        }
        _ if stalled_for >= Some(patience.to_give_up) => {
            Some(Action::Wait(Reason::RefusedByNodes.into()))
        }
        _ => None,
    }
}

/// While a batch tries a refused size again, that is still why its jobs wait, and the alarm stays on.
pub fn standing_refusal(at: Situation, batch: &Batch) -> Option<Action> {
    let part =
        batch.parts().iter().find(|part| !matches!(part.whereabouts(), Some((_, Some(_)))))?;
    let (frame, sizing) = (part.content.frame()?, &at.lane.record.sizing);
    let is_refused =
        sizing.has_refused(frame.bytes()) && sizing.has_refused(batch.smallest_piece(frame));
    is_refused.then_some(Action::Wait(Reason::RefusedByNodes.into()))
}

/// The bytes of the part's frame that its newest attempt carries, and the fewest that it could.
fn sizes(part: SignedPart) -> Option<(usize, usize)> {
    let carried = part.content.reduced_to(part.send.newest.carries).frame()?.bytes();
    Some((carried, part.batch.smallest_piece(part.content.frame()?)))
}

/// A part that was signed before the lane learnt its limit need not find that out for itself.
fn known_too_large(at: Situation, part: SignedPart) -> Option<Carries> {
    let (carried, smallest) = sizes(part).filter(|_| part.send.funding.is_none())?;
    let piece = at.lane.record.sizing.limit(at.now).max(smallest);
    (carried > piece.saturating_add(l1w_format::FRAME_OVERHEAD)).then_some(Carries::First(piece))
}

/// What to try next on the nonce of a stalled part.
fn smaller(
    at: Situation,
    part: SignedPart,
    answer: SendOutcome,
    stalled_for: u64,
    patience: Patience,
) -> Option<Carries> {
    if part.send.newest.carries == Carries::Nothing || *part.content == Content::Empty {
        return None;
    }
    let give_up = (stalled_for >= patience.to_give_up).then_some(Carries::Nothing);
    let Some((carried, smallest)) = sizes(part) else { return give_up };
    if carried <= smallest || at.lane.record.sizing.holds_back(smallest, at.now) {
        // An empty transaction frees the lane for smaller jobs, if there can be any.
        return give_up
            .filter(|_| carried > SMALLEST_PART_BYTES || answer == SendOutcome::TooLarge);
    }
    let is_large = carried > ECONOMICAL_PART_BYTES;
    let is_due = stalled_for >= if is_large { patience.to_halve } else { patience.to_halve_small };
    is_due.then(|| match at.lane.record.coins() {
        None => Carries::First(carried.div_ceil(2).max(smallest)),
        // A commit transaction pays to the whole frame, so no other attempt can carry a piece of it.
        Some(_) => Carries::Nothing,
    })
}

/// Nodes refuse the part because they take its nonce to be used. Final blocks soon show by what.
fn wait_for_evidence(at: Situation, part: SignedPart) -> Option<Action> {
    let overdue_at = part.send.tracking.called_used_at?
        + Patience::after(SendOutcome::NonceUsed).to_give_up
        + at.view.head.saturating_sub(at.view.finalized);
    (at.view.finalized >= overdue_at).then_some(Action::Wait(Reason::RefusedByNodes.into()))
}
