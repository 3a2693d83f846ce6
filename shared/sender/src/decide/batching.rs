//! When waiting jobs become a batch.

use crate::limits::{ECONOMICAL_PART_BYTES, GRACE};
use crate::{Action, Backlog, Reason, Restriction, Situation, Wait, age};

/// The batch that a lane could send now.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub is_full: bool,
    pub bytes: usize,
}

/// There is one open batch at a time, so that workers do not compete for jobs. `has_parts_queued` says
/// that sealed batches wait for the next nonces; those that wait for money or for nodes hold up nobody.
pub fn next_batch(at: Situation, has_parts_queued: bool) -> Option<Action> {
    let (open, answers) = (at.lane.open_batches().next(), &at.view.answers);
    if open.is_none() && answers.backlog.is_none() {
        return None;
    }
    let wait = match (at.restriction(), at.opening_fees()) {
        (Some(Restriction::NeedsRecovery | Restriction::Paused), _) => Some(Reason::Paused.into()),
        (Some(Restriction::ForeignTransaction), _) => Some(Wait::NextBlock),
        (None, Err(reason)) => Some(reason.into()),
        (None, Ok(_)) if !at.lane.is_consistent() => Some(Wait::Busy),
        (None, Ok(_)) => has_parts_queued.then_some(Wait::NextBlock).or(answers.unopened),
    };
    Some(match (wait, open, answers.backlog) {
        (Some(wait), ..) => Action::Wait(wait),
        (None, Some((_, open)), _) if age(at.now, open.opened_at) < GRACE => {
            Action::Wait(Wait::Busy)
        }
        (None, Some((id, _)), _) => Action::Seal(id),
        (None, None, backlog) => {
            let backlog = backlog?;
            // Before compression, this only says that the batch may be full.
            let is_full = backlog.exceeds_a_batch || backlog.bytes > at.part_bytes();
            let load = Load { is_full, bytes: backlog.bytes };
            hold_back(at, backlog, load).map_or(Action::Open, Action::Wait)
        }
    })
}

/// An idle lane sends at once. While it has an unmined transaction it waits until a batch is full, so
/// batches grow with load. The end of a burst does not wait if it is large.
pub fn hold_back(at: Situation, backlog: Backlog, load: Load) -> Option<Wait> {
    let is_end_of_burst = Some(backlog.newest) < at.lane.record.last_seal.map(|(then, _)| then);
    match at.in_flight() {
        _ if at.is_at_limit_in_flight() => Some(Wait::NextBlock),
        _ if load.is_full => None,
        _ if age(at.now, backlog.oldest) < at.policy.max_wait => Some(Wait::MoreJobs),
        0 => None,
        _ if is_end_of_burst && load.bytes >= ECONOMICAL_PART_BYTES => None,
        _ => Some(Wait::NextBlock),
    }
}
