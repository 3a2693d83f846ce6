//! Brings a lane's record in line with its batches. They part ways when a restore holds only half of a
//! write, which AWS allows, and they have never been compared in a record of an earlier format.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{Account, Batch, CoinLock, Lane, LaneRecord, Millis, Restore, Situation, age};

/// How long the index gets to show the batches that an earlier release sealed last.
const INDEX_CATCHES_UP: Duration = Duration::from_secs(10);
/// Batches that have not matched their lane's checksum for this long are taken as they are. It is longer
/// than any two clocks differ that AWS accepts requests from.
const MISMATCH_IS_LASTING: Duration = Duration::from_secs(900);

pub fn is_due(at: Situation) -> bool {
    let (record, restored) = (&at.lane.record, at.policy.restored_table.as_ref());
    let checked_in = record.halt.as_ref().and_then(|halt| halt.table.as_ref());
    match record.index_check.checksum {
        _ if restored.is_some() && checked_in != restored => true,
        None => record.last_seal.is_none_or(|(then, _)| age(at.now, then) >= INDEX_CATCHES_UP),
        Some(_) => {
            !at.lane.is_consistent()
                && age(at.now, record.index_check.changed_at) >= MISMATCH_IS_LASTING
        }
    }
}

/// No frame that the table has forgotten lies at or before this block, whatever any count says.
pub fn proven_clear_block(record: &LaneRecord, first_block: Option<u64>) -> u64 {
    let last_final = record.last_final.as_ref().map(|mined| mined.block.saturating_sub(1));
    let by_counts = record.nonces().map_or(0, |nonces| nonces.clear_block);
    last_final.or(first_block).unwrap_or(0).min(by_counts)
}

impl Lane {
    /// Every unfinished batch must be in hand.
    pub(crate) fn reindex(&mut self, restore: Option<&Restore>, now: Millis) {
        let record = &mut self.record;
        if let Some(restore) = restore {
            record.final_nonce = restore.final_nonce;
            let lost = mend(record, &self.batches);
            let after_block = (!lost.is_empty()).then(|| proven_clear_block(record, None));
            let halt = record.halt(after_block);
            halt.lost_nonces.extend(lost);
            let parts = self.batches.iter().flat_map(Batch::parts);
            let finalized = parts.filter_map(|part| Some(part.finalized()?.tx_hash.clone()));
            let known = finalized.chain(restore.lately_confirmed.iter().cloned());
            halt.known.extend(known.filter(|_| after_block.is_some()));
            // More may have been forgotten since a recovery that the backup shows as begun.
            (halt.recovery_began_at, halt.use_up_below) = (None, None);
            halt.table = Some(restore.table.clone());
        }
        record.index_check.recent.retain(|id| self.summaries.contains_key(id));
        (record.index_check.checksum, record.index_check.changed_at) = (Some(self.checksum), now);
    }
}

/// Returns the nonces that the lane took and no batch shows. What landed on those is unknown, so recovery
/// reads them.
fn mend(record: &mut LaneRecord, batches: &[Batch]) -> Vec<u64> {
    let sends = || batches.iter().flat_map(Batch::signed_parts).map(|(_, send)| send);
    let signed: BTreeSet<u64> = sends().map(|send| send.nonce).collect();
    // A batch shows a signature that the lane did not count.
    record.next_nonce = record.next_nonce.max(signed.last().map_or(0, |last| last + 1));
    let mut lost = Vec::new();
    match &mut record.account {
        Account::Nonces(nonces) => {
            signed.iter().for_each(|nonce| nonces.reclaim(*nonce..nonce + 1));
            let taken = record.final_nonce.max(nonces.first_nonce)..record.next_nonce;
            lost.extend(taken.filter(|at| !signed.contains(at) && !nonces.has_passed_over(*at)));
            lost.iter().for_each(|nonce| nonces.pass_over(*nonce..nonce + 1));
        }
        Account::Coins(utxos) => {
            for lock in utxos.locks.extract_if(.., |lock| !signed.contains(&lock.nonce)) {
                utxos.unknown_frames.extend(lock.frame.and(lock.decided_by));
                lost.push(lock.nonce);
            }
            let unlocked = sends().filter(|send| utxos.lock_of(send.nonce).is_none());
            let missing: Vec<_> = unlocked.filter_map(CoinLock::of).collect();
            utxos.locks.extend(missing);
            utxos.locks.sort_by_key(|lock| lock.nonce);
            utxos.unknown_frames.sort();
        }
    }
    lost
}
