//! Gets a signed part into a block: by sending it again, paying more, or making it smaller. All of that
//! happens on the part's own nonce, so only one attempt is ever paid for.

use l1w_chain::Window;

use super::{SignedPart, sorts};
use crate::limits::{ECONOMICAL_PART_BYTES, MAX_REPLACED_ATTEMPTS, SMALLEST_PART_BYTES};
use crate::{
    Action, Batch, Carries, Content, Envelope, NonceAnswers, Reason, Replacement, SendOutcome,
    Situation, Wait,
};

/// How long an attempt gets before it may be replaced, before it is sent again, and before it is overdue.
const FIRST_CHANCE: Window = Window { blocks: 1, seconds: 1 };
const MAY_BE_DROPPED: Window = Window { blocks: 2, seconds: 2 };
const OVERDUE: Window = Window { blocks: 3, seconds: 3 };
/// Past this many attempts only a higher market price earns a bump.
const MAX_SPECULATIVE_ATTEMPTS: usize = 16;

/// How long a part stays stalled before each remedy. Small parts cost more a byte, and an empty
/// transaction buys nothing, so each comes later than the one before.
#[derive(Clone, Copy)]
struct Patience {
    to_halve: Window,
    to_halve_small: Window,
    to_give_up: Window,
}

impl Patience {
    fn after(answer: SendOutcome) -> Self {
        let window = |blocks, seconds| Window { blocks, seconds };
        let (to_halve, to_halve_small, to_give_up) = match answer {
            SendOutcome::TooLarge => (Window::NONE, Window::NONE, Window::NONE),
            // Bumps get the first chance, since a pool may only be busy. A sequencer may hold one for 12 s.
            SendOutcome::Taken
            | SendOutcome::Underpriced
            | SendOutcome::OtherSort
            | SendOutcome::NonceUsed => (window(6, 10), window(24, 24), window(48, 48)),
            SendOutcome::GasTooLow | SendOutcome::InsufficientFunds | SendOutcome::Unknown => {
                (Window::NONE, window(12, 12), window(24, 24))
            }
        };
        Self { to_halve, to_halve_small, to_give_up }
    }
}

pub fn push(at: Situation, part: SignedPart, answers: &NonceAnswers) -> Option<Action> {
    let (batch, send, view) = (part.batch.id, part.send, at.view);
    let since = send.newest.signed_at_block.max(send.tracking.pooled_at.unwrap_or(0));
    let has_waited = |window| view.head.saturating_sub(since) >= at.blocks_in(window);
    let Some(answer) = answers.broadcast else {
        let may_be_dropped = !send.tracking.sent
            || send.tracking.mined.is_some()
            || at.pending_nonce() <= send.nonce
            || has_waited(MAY_BE_DROPPED);
        let is_due = may_be_dropped && !sorts::is_behind_other_sort(at, part);
        return is_due.then_some(Action::Broadcast(batch, send.nonce));
    };
    if answer == SendOutcome::NonceUsed {
        return wait_for_evidence(at, part);
    }

    let Envelope { fees, blobs, .. } = send.newest.envelope;
    if blobs.is_some() && !view.answers.has_asked_blob_fee {
        return Some(Action::AskBlobFee);
    }
    let is_outbid = fees.max_fee <= view.base_fee;
    let pays_the_market = !is_outbid && fees.tip.min(fees.max_fee - view.base_fee) >= view.tip;
    // This does not excuse a stall, since plain transactions need not wait for blobs to get cheaper.
    let is_outbid = is_outbid || blobs.is_some_and(|blobs| Some(blobs.max_fee) < view.blob_fee);
    let lacks_funds = answer == SendOutcome::InsufficientFunds
        && view.balance < send.newest.worst_cost + part.content.value();
    let is_first = send.nonce <= at.mined_nonce();
    let is_overdue =
        has_waited(if answer == SendOutcome::TooLarge { FIRST_CHANCE } else { OVERDUE });
    // Neither price nor money nor an earlier part explains why it is in no block.
    let is_whatever_it_pays = matches!(answer, SendOutcome::TooLarge | SendOutcome::OtherSort);
    let is_stalled = is_first && !lacks_funds && (pays_the_market || is_whatever_it_pays);

    let progress = part.track(|tracking| {
        if blobs.is_some() && send.newest.carries == Carries::All {
            tracking.is_kept_out = answer == SendOutcome::OtherSort;
        }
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
        .filter(|_| has_waited(FIRST_CHANCE))
        .or_else(|| smaller(at, part, answer, stalled_for.filter(|_| is_overdue)?, patience));
    let has_attempts_left = send.earlier.len() < MAX_SPECULATIVE_ATTEMPTS;
    let may_speculate =
        has_attempts_left && (answer != SendOutcome::Taken || at.has_a_doubling_to_spare(send));
    let has_given_up = stalled_for >= Some(at.blocks_in(patience.to_give_up));
    let replacement = match answer {
        // A pool may only be late in dropping what the last block has mined.
        SendOutcome::OtherSort => {
            (is_overdue && stalled_for >= Some(at.blocks_in(OVERDUE))).then(|| sorts::switch(part))
        }
        _ if displacement.is_some() => displacement.map(Replacement::Displace),
        _ if blobs.is_some() && has_given_up && is_overdue && has_attempts_left => {
            Some(sorts::switch(part))
        }
        _ if !has_waited(FIRST_CHANCE) || lacks_funds => None,
        SendOutcome::GasTooLow => Some(Replacement::AddGas),
        SendOutcome::Underpriced if may_speculate => Some(Replacement::Bump),
        _ if is_outbid => Some(Replacement::Bump),
        _ if is_first && is_overdue && !pays_the_market => Some(Replacement::Bump),
        SendOutcome::Taken | SendOutcome::Unknown if is_first && is_overdue && may_speculate => {
            Some(Replacement::Bump)
        }
        _ => None,
    };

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
        _ if has_given_up => Some(Action::Wait(Reason::RefusedByNodes.into())),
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
    at.cut_for(carried, smallest).map(Carries::First)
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
    let give_up = (stalled_for >= at.blocks_in(patience.to_give_up)).then_some(Carries::Nothing);
    let Some((carried, smallest)) = sizes(part) else { return give_up };
    if carried <= smallest || at.lane.record.sizing.holds_back(smallest, at.now) {
        // An empty transaction frees the lane for smaller jobs, if there can be any.
        return give_up
            .filter(|_| carried > SMALLEST_PART_BYTES || answer == SendOutcome::TooLarge);
    }
    let is_large = carried > ECONOMICAL_PART_BYTES;
    let is_due = stalled_for
        >= at.blocks_in(if is_large { patience.to_halve } else { patience.to_halve_small });
    is_due.then(|| match at.lane.record.coins() {
        None => Carries::First(carried.div_ceil(2).max(smallest)),
        // A commit transaction pays to the whole frame, so no other attempt can carry a piece of it.
        Some(_) => Carries::Nothing,
    })
}

/// Nodes refuse the part because they take its nonce to be used. Final blocks soon show by what.
fn wait_for_evidence(at: Situation, part: SignedPart) -> Option<Action> {
    let overdue_at = part.send.tracking.called_used_at?
        + at.blocks_in(Patience::after(SendOutcome::NonceUsed).to_give_up)
        + at.view.head.saturating_sub(at.view.finalized);
    (at.view.finalized >= overdue_at).then_some(Action::Wait(Reason::RefusedByNodes.into()))
}
