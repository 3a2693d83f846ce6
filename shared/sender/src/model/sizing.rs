use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Millis, age};

/// A learnt limit doubles after this long, and the period doubles whenever that was in vain.
const TRIAL_PERIOD: Duration = Duration::from_secs(600);
/// At most 21 hours between trials.
const MAX_TRIAL_DOUBLINGS: u32 = 7;
/// The pause before a displaced size is tried again. It doubles with each further displacement.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);
/// At most eight and a half hours.
const MAX_PAUSE_DOUBLINGS: u32 = 10;
const OP_RETURN_PAUSE: Duration = Duration::from_secs(86_400);
/// How long a lane sends no blobs after a lone one was displaced. It doubles with each further displacement.
const BLOB_PAUSE: Duration = Duration::from_secs(1_800);
/// At most 32 hours.
const MAX_BLOB_PAUSE_DOUBLINGS: u32 = 6;
/// How long it sends half as many after several were displaced. Fewer blobs a transaction cost little more, and a
/// trial that fails goes as calldata.
const FEWER_BLOBS_PERIOD: Duration = Duration::from_secs(30 * 86_400);

/// What a lane has learnt about the size of the transactions that get into blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizing {
    limit: Option<Limit>,
    refusal: Option<Refusal>,
    /// When a Bitcoin part in an OP_RETURN was last displaced.
    op_return_refused_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    blob_refusal: Option<BlobRefusal>,
    /// The fewest blobs, of more than one, that were displaced in one transaction, and when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    too_many_blobs: Option<(usize, Millis)>,
}

/// A size that got through where a larger one did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Limit {
    bytes: usize,
    at: Millis,
    /// Until a trial fails, the limit also doubles whenever a part fills it and lands: an outage of a
    /// minute looks just like a limit.
    quick_doublings: u32,
    failed_trials: u32,
    /// Parts on lower nonces were in flight already, so they are no trial.
    next_nonce: u64,
}

/// The lane has paid for an empty transaction to displace a part of `bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Refusal {
    bytes: usize,
    at: Millis,
    repeats: u32,
    /// Parts on lower nonces were in flight already, so their displacement is no repeat.
    next_nonce: u64,
}

/// As `Refusal`, for a transaction with one blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct BlobRefusal {
    at: Millis,
    repeats: u32,
    next_nonce: u64,
}

impl Sizing {
    /// The most bytes to put in one part now.
    pub fn limit(&self, now: Millis) -> usize {
        self.limit.map_or(usize::MAX, |limit| {
            let period = TRIAL_PERIOD * (1 << limit.failed_trials);
            let doublings = age(now, limit.at).div_duration_f64(period) as u32;
            limit.bytes.saturating_mul(
                2usize.saturating_pow(doublings.saturating_add(limit.quick_doublings)),
            )
        })
    }

    /// A part on `nonce` got through only once it was cut to `bytes`.
    pub(crate) fn lower_limit(&mut self, bytes: usize, nonce: u64, next_nonce: u64, now: Millis) {
        let tried = self.limit(now);
        let is_old_news =
            self.limit.is_some_and(|old| nonce < old.next_nonce && bytes >= old.bytes);
        if bytes < tried && !is_old_news {
            let was_a_trial = |old: &Limit| bytes >= old.bytes && tried / 4 <= bytes;
            let failed_trials =
                self.limit.filter(was_a_trial).map_or(0, |old| old.failed_trials + 1);
            let failed_trials = failed_trials.min(MAX_TRIAL_DOUBLINGS);
            self.limit =
                Some(Limit { bytes, at: now, quick_doublings: 0, failed_trials, next_nonce });
        }
    }

    /// A part of `bytes` is in a block as it was first signed. No trial begins until the parts that were
    /// cut are settled, since what is left of them has waited for finality once already.
    pub(crate) fn note_mined_whole(&mut self, bytes: usize, final_nonce: u64, now: Millis) {
        let fills_the_limit = bytes >= self.limit(now) / 4 * 3;
        if let Some(limit) = self.limit.as_mut().filter(|_| fills_the_limit) {
            limit.quick_doublings +=
                u32::from(limit.failed_trials == 0 && final_nonce >= limit.next_nonce);
        }
    }

    /// Nodes may relay no OP_RETURN although they say that they do. Scripts carry any size instead.
    pub fn avoids_op_return(&self, now: Millis) -> bool {
        self.op_return_refused_at.is_some_and(|at| age(now, at) < OP_RETURN_PAUSE)
    }

    pub(crate) fn note_op_return_refused(&mut self, now: Millis) {
        self.op_return_refused_at = Some(now);
    }

    /// The most blobs to put in one transaction now.
    pub fn blob_limit(&self, now: Millis) -> usize {
        if self.blob_refusal.is_some_and(|it| age(now, it.at) < BLOB_PAUSE * (1 << it.repeats)) {
            return 0;
        }
        let too_many = self.too_many_blobs.filter(|(_, at)| age(now, *at) < FEWER_BLOBS_PERIOD);
        too_many.map_or(usize::MAX, |(blobs, _)| blobs / 2)
    }

    pub(crate) fn note_blobs_displaced(
        &mut self,
        blobs: usize,
        nonce: u64,
        next_nonce: u64,
        now: Millis,
    ) {
        if blobs == 1 {
            let repeats =
                self.blob_refusal.map_or(0, |old| old.repeats + u32::from(nonce >= old.next_nonce));
            let repeats = repeats.min(MAX_BLOB_PAUSE_DOUBLINGS);
            self.blob_refusal = Some(BlobRefusal { at: now, repeats, next_nonce });
        } else if blobs <= self.blob_limit(now) {
            self.too_many_blobs = Some((blobs, now));
        }
    }

    pub(crate) fn note_blobs_landed(&mut self, blobs: usize) {
        self.blob_refusal = None;
        self.too_many_blobs.take_if(|(too_many, _)| blobs >= *too_many);
    }

    /// Whether a part of at most `bytes` has been displaced, and none as large has landed since.
    pub fn has_refused(&self, bytes: usize) -> bool {
        self.refusal.is_some_and(|refusal| bytes >= refusal.bytes)
    }

    /// Whether a part that cannot be cut below `bytes` must wait before it tries again.
    pub fn holds_back(&self, bytes: usize, now: Millis) -> bool {
        self.refusal.is_some_and(|refusal| {
            let pause = REFUSAL_PAUSE * (1 << refusal.repeats);
            bytes >= refusal.bytes && age(now, refusal.at) < pause
        })
    }

    pub(crate) fn note_displaced(
        &mut self,
        bytes: usize,
        nonce: u64,
        next_nonce: u64,
        now: Millis,
    ) {
        let (bytes, repeats) = self.refusal.map_or((bytes, 0), |old| {
            (bytes.min(old.bytes), old.repeats + u32::from(nonce >= old.next_nonce))
        });
        let repeats = repeats.min(MAX_PAUSE_DOUBLINGS);
        self.refusal = Some(Refusal { bytes, at: now, repeats, next_nonce });
    }

    pub(crate) fn note_landed(&mut self, bytes: usize) {
        self.refusal.take_if(|refusal| bytes >= refusal.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Millis = 60_000;

    #[test]
    fn a_limit_doubles_with_time_and_more_slowly_after_each_trial_that_fails() {
        let mut sizing = Sizing::default();
        sizing.lower_limit(1_000, 0, 1, 0);
        assert_eq!([9, 10, 25].map(|at| sizing.limit(at * MINUTE)), [1_000, 2_000, 4_000]);
        assert_eq!(sizing.limit(Millis::MAX), usize::MAX);
        sizing.lower_limit(1_000, 1, 2, 10 * MINUTE);
        assert_eq!([29, 30].map(|at| sizing.limit(at * MINUTE)), [1_000, 2_000]);
    }

    #[test]
    fn a_limit_doubles_with_each_full_part_that_lands_until_a_trial_fails() {
        let mut sizing = Sizing::default();
        sizing.lower_limit(1_000, 0, 3, 0);
        sizing.note_mined_whole(1_000, 2, 0);
        assert_eq!(sizing.limit(0), 1_000, "a part that was cut is not settled yet");
        [1_000, 1_000, 2_000].into_iter().for_each(|bytes| sizing.note_mined_whole(bytes, 3, 0));
        sizing.lower_limit(1_000, 2, 9, 0);
        assert_eq!(sizing.limit(0), 4_000, "a part that was in flight already is no trial");
        sizing.lower_limit(2_000, 9, 10, 0);
        sizing.note_mined_whole(2_000, 10, 0);
        assert_eq!(sizing.limit(0), 2_000);
    }

    #[test]
    fn a_size_that_is_always_displaced_is_tried_twelve_times_in_a_day() {
        let (mut sizing, mut tries) = (Sizing::default(), 0);
        for now in (0..24 * 60 * MINUTE).step_by(1_000) {
            if !sizing.holds_back(500, now) {
                sizing.note_displaced(500, tries, tries + 1, now);
                tries += 1;
            }
            assert!(!sizing.holds_back(499, now), "a smaller part may always try");
        }
        assert_eq!(tries, 12);
    }
}
