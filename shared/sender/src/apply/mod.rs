//! The only way in which a lane changes. An event is checked against the lane as it is now, since another
//! process may have moved it on after the event was decided.

mod settle;

use l1w_chain::Wei;

use self::settle::{admit_to_context, note_blobs_displaced, note_mined, settle};
use crate::{
    Account, Attempt, Batch, BatchEvent, Carries, CoinLock, Content, ContextUse, Event, Lane,
    LaneRecord, Millis, Part, Phase, Progress, Purpose, Sealed, SendState, Witnesses,
};

/// Why an event no longer fits its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    /// The batch is not in hand, or the part is not in the state that the event starts from.
    BatchMovedOn,
    /// The nonce or the coins are taken, or another batch has been opened.
    LaneMovedOn,
    /// The lane has halted or retired.
    Closed,
    /// The budget cannot hold the reservation, or the lane's reservations are not known for sure.
    OverBudget,
}

type Applied = Result<(), Conflict>;

fn require(holds: bool, otherwise: Conflict) -> Applied {
    holds.ok_or(otherwise)
}

/// A conflict leaves the lane as it was.
pub fn apply(lane: &mut Lane, event: &Event, now: Millis) -> Applied {
    let record = &mut lane.record;
    match event {
        Event::Reindexed(restore) => lane.reindex(restore.as_ref(), now),
        Event::Halted { after_block, lost_nonce } => {
            record.halt(*after_block).lost_nonces.extend(lost_nonce)
        }
        Event::AccountRead { before, account, next_nonce } => {
            let is_current = (&record.account, record.next_nonce) == (&before.0, before.1);
            require(is_current, Conflict::LaneMovedOn)?;
            (record.account, record.next_nonce) = (account.clone(), *next_nonce);
        }
        Event::SizeLimited(bytes) => {
            record.sizing.lower_limit(*bytes, record.next_nonce, record.next_nonce, now)
        }
        Event::RecoveryAdvanced { head, below, used } => {
            let halt = record.halt(None);
            halt.recovery_began_at.get_or_insert(*head);
            halt.use_up_below = halt.use_up_below.max(Some(*below));
            record.pass_over_to(*used);
        }
        Event::Resumed => {
            record.halt = None;
            if let Account::Coins(utxos) = &mut record.account {
                utxos.unknown_frames.clear();
            }
        }
        Event::Retired => {
            require(lane.is_at_rest(), Conflict::LaneMovedOn)?;
            lane.record.retired = true;
        }
        Event::Unretired => record.retired = false,
        Event::Added { batch, last_seal } => {
            if batch.phase == Phase::Open {
                require(record.halt.is_none() && !record.retired, Conflict::Closed)?;
                let is_alone = lane.is_consistent() && lane.open_batches().next().is_none();
                require(is_alone && lane.record.last_seal == *last_seal, Conflict::LaneMovedOn)?;
            }
            require(!lane.summaries.contains_key(&batch.id), Conflict::BatchMovedOn)?;
            if batch.phase == Phase::Open {
                lane.record.last_leader = batch.leader;
            }
            put(lane, (**batch).clone(), now);
        }
        Event::Batch(id, event) => {
            let mut batch = lane.batch(*id).ok_or(Conflict::BatchMovedOn)?.clone();
            let mut record = lane.record.clone();
            change_batch(lane, &mut record, &mut batch, event, now)?;
            lane.record = record;
            put(lane, batch, now);
        }
    }
    Ok(())
}

/// Takes a new or changed batch into the lane's totals. If those change, so does the lane's record, and
/// so the two are written together.
fn put(lane: &mut Lane, batch: Batch, now: Millis) {
    let (id, summary) = (batch.id, batch.summary());
    let before = lane.batch(id).and_then(Batch::summary);
    let change = before.unwrap_or_default().checksum(id) ^ summary.unwrap_or_default().checksum(id);
    match summary {
        Some(summary) => lane.summaries.insert(id, summary),
        None => lane.summaries.remove(&id),
    };
    if change != 0 {
        let check = &mut lane.record.index_check;
        check.checksum = check.checksum.map(|checksum| checksum ^ change);
        lane.checksum ^= change;
        check.recent = &check.recent - &std::mem::take(&mut lane.indexed);
        check.recent.insert(id);
        check.changed_at = now;
    }
    match lane.batches.iter_mut().find(|other| other.id == id) {
        Some(place) => *place = batch,
        None => lane.batches.push(batch),
    }
}

/// `lane` is as it was before the event.
fn change_batch(
    lane: &Lane,
    record: &mut LaneRecord,
    batch: &mut Batch,
    event: &BatchEvent,
    now: Millis,
) -> Applied {
    let can_reserve = |amount: Wei, left: Wei| {
        require(lane.is_consistent() && amount <= left, Conflict::OverBudget)
    };
    match (event, &mut batch.phase) {
        (BatchEvent::Sealed { sealed, by, context }, Phase::Open) => {
            let sealed = (**sealed).clone();
            batch.phase =
                if sealed.parts.is_empty() { Phase::Done(sealed) } else { Phase::Sealed(sealed) };
            (batch.moments.sealed, record.last_seal) = (Some(now), Some((now, *by)));
            context.iter().for_each(|context| note_context(record, *context));
        }
        (BatchEvent::Split(bytes), Phase::Sealed(sealed)) => {
            let place = first_unsigned(sealed)?;
            let frame = sealed.parts[place].content.frame().filter(|frame| frame.bytes() > *bytes);
            let pieces = frame.ok_or(Conflict::BatchMovedOn)?.split_at(*bytes);
            sealed.parts.splice(place..=place, pieces.map(Content::Frame).map(Part::unsigned));
        }
        (BatchEvent::MovedToCalldata(frames), Phase::Sealed(sealed)) => {
            let place = first_unsigned(sealed)?;
            require(sealed.parts[place].content.blobs().is_some(), Conflict::BatchMovedOn)?;
            let parts = frames.iter().cloned().map(Content::Frame).map(Part::unsigned);
            sealed.parts.splice(place..=place, parts);
        }
        (BatchEvent::Signed { send, purpose, daily_budget }, Phase::Sealed(sealed)) => {
            let place = first_unsigned(sealed)?;
            let is_empty = sealed.parts[place].content == Content::Empty;
            require(is_empty || record.halt.is_none(), Conflict::Closed)?;
            can_reserve(send.reserved(), lane.budget_for(*purpose, *daily_budget, now))?;
            take_nonce(record, send, *purpose)?;
            note_sort(record, &send.newest);
            sealed.parts[place].progress = Progress::Signed(send.clone());
        }
        (BatchEvent::Replaced { attempt, daily_budget }, Phase::Sealed(sealed)) => {
            let (place, send) = signed_on(sealed, attempt.envelope.nonce)?;
            let extra = attempt.worst_cost.saturating_sub(send.reserved());
            can_reserve(extra, lane.budget_left(*daily_budget, now))?;
            note_sort(record, attempt);
            send.replace_with(Attempt::clone(attempt));
            let part = &sealed.parts[place];
            if let Some(send) = part.send_state().filter(|_| attempt.carries == Carries::Nothing) {
                note_blobs_displaced(record, &part.content, send, now);
            }
        }
        (BatchEvent::Tracked(nonce, tracking), Phase::Sealed(sealed)) => {
            let (place, send) = signed_on(sealed, *nonce)?;
            let mined = tracking.mined.as_ref().and_then(|mined| send.attempt(&mined.tx_hash));
            let carried = mined.map(|attempt| attempt.carries);
            if tracking.mined != send.tracking.mined {
                batch.moments.mined = tracking.mined.as_ref().map(|_| now);
            }
            send.tracking = (**tracking).clone();
            if let Some(carries) = carried {
                note_mined(record, &sealed.parts[place].content, carries, *nonce, now);
            }
        }
        (BatchEvent::Settled(nonce, outcome), Phase::Sealed(sealed)) => {
            settle(record, sealed, *nonce, outcome, now)?;
            admit_to_context(record, batch);
            batch.moments.confirmed = batch.is_final().then_some(now);
            if let Account::Nonces(nonces) = &mut record.account {
                let signed: usize = lane.summaries.values().map(|batch| batch.signed).sum();
                nonces.witnesses.take_if(|_| signed <= 1);
            }
        }
        (BatchEvent::Confirmed, Phase::Sealed(sealed)) => {
            require(
                sealed.parts.iter().all(|part| part.finalized().is_some()),
                Conflict::BatchMovedOn,
            )?;
            batch.phase = Phase::Done(std::mem::take(sealed));
        }
        (BatchEvent::Reopened | BatchEvent::Abandoned, Phase::Open | Phase::Sealed(_)) => {
            require(record.halt.is_some(), Conflict::LaneMovedOn)?;
            require(batch.signed_parts().next().is_none(), Conflict::BatchMovedOn)?;
            let reopens = *event == BatchEvent::Reopened;
            batch.phase = if reopens { Phase::Open } else { Phase::Done(Sealed::default()) };
        }
        _ => return Err(Conflict::BatchMovedOn),
    }
    Ok(())
}

fn first_unsigned(sealed: &Sealed) -> Result<usize, Conflict> {
    sealed.parts.iter().position(Part::is_unsigned).ok_or(Conflict::BatchMovedOn)
}

/// Parts are found by nonce, since their places shift as they are cut or dropped.
fn signed_on(sealed: &mut Sealed, nonce: u64) -> Result<(usize, &mut SendState), Conflict> {
    let found =
        sealed.parts.iter_mut().enumerate().find_map(|(place, part)| match &mut part.progress {
            Progress::Signed(send) if send.nonce == nonce => Some((place, &mut **send)),
            _ => None,
        });
    found.ok_or(Conflict::BatchMovedOn)
}

/// A nonce, and a coin, goes to one part only.
fn take_nonce(record: &mut LaneRecord, send: &SendState, purpose: Purpose) -> Applied {
    let nonce = send.nonce;
    if purpose == Purpose::GapFiller {
        require(record.has_passed_over(nonce), Conflict::LaneMovedOn)?;
    } else {
        require(nonce == record.next_nonce, Conflict::LaneMovedOn)?;
        record.next_nonce += 1;
    }
    match (&mut record.account, purpose) {
        (Account::Nonces(nonces), Purpose::Work) => {
            nonces.clear_block = nonces.clear_block.max(send.tracking.clear_block)
        }
        (Account::Nonces(nonces), Purpose::GapFiller) => nonces.reclaim(nonce..nonce + 1),
        (Account::Nonces(nonces), Purpose::Witness) => {
            let count = nonces.witnesses.map_or(0, |earlier| earlier.count) + 1;
            let last_signed_at_block = send.newest.signed_at_block;
            nonces.witnesses = Some(Witnesses { count, last_signed_at_block });
        }
        (Account::Coins(utxos), _) => {
            let lock = CoinLock::of(send).ok_or(Conflict::LaneMovedOn)?;
            let is_free = |id: &String| utxos.free().any(|coin| coin.id == *id);
            require(
                !lock.coins.is_empty() && lock.coins.iter().all(is_free),
                Conflict::LaneMovedOn,
            )?;
            utxos.locks.push(lock);
        }
    }
    Ok(())
}

fn note_sort(record: &mut LaneRecord, newest: &Attempt) {
    if let Account::Nonces(nonces) = &mut record.account {
        nonces.with_blobs.remove(&newest.envelope.nonce);
        nonces.with_blobs.extend(newest.has_blobs().then_some(newest.envelope.nonce));
    }
}

fn note_context(record: &mut LaneRecord, context: ContextUse) {
    match context {
        ContextUse::Unavailable { generation } if generation == record.context.generation => {
            record.context.renew()
        }
        ContextUse::Compressed { candidate, weight, order }
            if candidate.generation == record.context.generation =>
        {
            record.context.learn(&candidate, weight, order)
        }
        _ => {}
    }
}
