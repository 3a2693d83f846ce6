//! What a nonce's settlement does to its part, and what the lane learns from it.

use l1w_chain::Cost;

use super::{Applied, signed_on};
use crate::limits::SMALLEST_PART_BYTES;
use crate::{
    Account, Batch, Carries, Content, ContextBatch, LaneRecord, Millis, Outcome, Part, Progress,
    Sealed, SendState,
};

/// Whatever of the part did not land becomes unsigned again. This is the one place where a frame gets free
/// of its nonce.
pub fn settle(
    record: &mut LaneRecord,
    sealed: &mut Sealed,
    nonce: u64,
    outcome: &Outcome,
    now: Millis,
) -> Applied {
    let (place, send) = signed_on(sealed, nonce)?;
    let (send, content) = (send.clone(), sealed.parts[place].content.clone());
    let landed = |content, mined: &l1w_chain::Inclusion| Part {
        content,
        progress: Progress::Final(mined.clone()),
    };
    if let Outcome::Landed(_, carries) = outcome {
        note_mined(record, &content, *carries, nonce, now);
    }
    let successors = match (outcome, &content) {
        (Outcome::Landed(mined, Carries::First(bytes)), Content::Frame(frame)) => {
            record.sizing.note_landed(*bytes);
            let [first, rest] = frame.split_at(*bytes).map(Content::Frame);
            vec![landed(first, mined), Part::unsigned(rest)]
        }
        (Outcome::Landed(mined, Carries::All), _) => {
            content.frame().inspect(|frame| record.sizing.note_landed(frame.bytes()));
            content.blobs().inspect(|blobs| record.sizing.note_blobs_landed(blobs.hashes.len()));
            vec![landed(content, mined)]
        }
        (Outcome::Landed(mined, _), _) => {
            sealed.wasted = [sealed.wasted, mined.cost].into_iter().sum::<Cost>();
            note_displaced(record, &content, &send, now);
            Vec::from_iter(content.holds_jobs().then(|| Part::unsigned(content)))
        }
        // A withdrawal or a call is not sent again unasked.
        (Outcome::Lost { .. }, _) => {
            Vec::from_iter(content.holds_jobs().then(|| Part::unsigned(content)))
        }
    };
    sealed.parts.splice(place..=place, successors);

    match outcome {
        Outcome::Landed(mined, _) => {
            record.spending.add(mined.cost.fee, now);
            if Some(mined.block) > record.last_final.as_ref().map(|last| last.block) {
                record.last_final = Some(mined.clone());
            }
        }
        Outcome::Lost { to_unknown_frame, forfeit } => {
            record.spending.add(*forfeit, now);
            if *to_unknown_frame {
                record.halt(Some(send.tracking.clear_block)).lost_nonces.insert(nonce);
            }
        }
    }
    record.final_nonce = record.final_nonce.max(nonce + 1);
    match &mut record.account {
        // Every nonce up to a final one is used for good.
        Account::Nonces(nonces) => {
            nonces.reclaim(0..nonce);
            nonces.with_blobs.retain(|other| *other > nonce);
        }
        Account::Coins(utxos) => utxos.locks.retain(|lock| lock.nonce != nonce),
    }
    Ok(())
}

/// Only a lane with nonces tries larger sizes eagerly, since there a trial that fails costs nothing.
pub fn note_mined(
    record: &mut LaneRecord,
    content: &Content,
    carries: Carries,
    nonce: u64,
    now: Millis,
) {
    match (carries, content.frame().filter(|_| record.nonces().is_some())) {
        (Carries::All, Some(frame)) => {
            record.sizing.note_mined_whole(frame.bytes(), record.final_nonce, now)
        }
        (Carries::First(bytes), _) => {
            record.sizing.lower_limit(bytes, nonce, record.next_nonce, now)
        }
        _ => {}
    }
}

/// This is noted when the displacer is signed, so that no more such batches are sealed, and again when it is
/// final, so that the pause covers the displaced batch itself.
pub fn note_blobs_displaced(
    record: &mut LaneRecord,
    content: &Content,
    send: &SendState,
    now: Millis,
) {
    if let Some(blobs) = content.blobs().filter(|_| !send.tracking.is_kept_out) {
        record.sizing.note_blobs_displaced(blobs.hashes.len(), send.nonce, record.next_nonce, now);
    }
}

fn note_displaced(record: &mut LaneRecord, content: &Content, send: &SendState, now: Millis) {
    note_blobs_displaced(record, content, send, now);
    let tried = send.attempts().map(|attempt| content.reduced_to(attempt.carries));
    let Some(smallest) = tried.filter_map(|tried| Some(tried.frame()?.bytes())).min() else {
        return;
    };
    if send.funding.as_ref().is_some_and(|funding| funding.commit_outputs == 0) {
        return record.sizing.note_op_return_refused(now);
    }
    record.sizing.note_displaced(smallest, send.nonce, record.next_nonce, now);
    // With nonces, every smaller size has been tried already. With coins, half is the next to try.
    if send.funding.is_some() {
        let half = smallest.div_ceil(2).max(SMALLEST_PART_BYTES);
        record.sizing.lower_limit(half, send.nonce, record.next_nonce, now);
    }
}

/// Later batches may refer only to one that is final, and whole in one transaction.
pub fn admit_to_context(record: &mut LaneRecord, batch: &Batch) {
    let candidate = batch.sealed().and_then(|sealed| sealed.context_candidate);
    if let (Some(candidate), [Part { progress: Progress::Final(mined), .. }]) =
        (candidate, batch.parts())
    {
        let (block, position) = (mined.block, mined.position);
        record.context.admit(ContextBatch { batch: batch.id, block, position, candidate });
    }
}
