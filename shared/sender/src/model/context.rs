//! Which of a lane's finalized batches later ones are compressed against.
//!
//! A *generation* grows from the lane's first batches until it is full, and then serves unchanged.
//! Since a reader must fetch references of references, it cannot slide along with the traffic; it
//! is dropped instead, once it has cost more by being stale than a new one would cost to build.

use l1w_chain::Digest;
use l1w_format::{MAX_CONTEXT_BATCHES, MAX_CONTEXT_BYTES, Place};
use serde::{Deserialize, Serialize};

use super::BatchId;

/// Twice this saves a few percent more gas, and doubles the time to write and read each batch.
const FULL_BYTES: usize = 5 << 18;
/// A reference costs about a hundred gas in every later batch, so small batches may add only a few.
const FEW_REFERENCES: usize = 4;
const WORTH_A_REFERENCE_BYTES: usize = 4 << 10;
/// The largest batch that may join a full context only to merge its references.
const MAX_MERGING_BYTES: usize = 256 << 10;
/// A context that saves less than a tenth counts as stale.
const STALE_PERCENT: u64 = 90;
const BATCHES_BETWEEN_TRIALS: u64 = 16;

/// What a sealed batch would add to the context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextCandidate {
    /// The generation that it was compressed against, and how many of its members.
    pub generation: u64,
    pub depth: usize,
    /// Of its body, as the format lays it out.
    pub digest: Digest,
    pub bytes: usize,
    /// Its calldata weight without context.
    pub weight: u64,
}

/// A final batch that is in the context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextBatch {
    pub batch: BatchId,
    pub block: u64,
    pub position: u64,
    #[serde(alias = "offer")]
    pub candidate: ContextCandidate,
}

impl ContextBatch {
    pub fn place(&self) -> Place {
        Place { block: self.block, position: self.position }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompressionContext {
    pub generation: u64,
    /// In the order admitted, so that each refers only to members before it.
    pub members: Vec<ContextBatch>,
    /// The calldata weight of this generation's batches, and what it would have been without context.
    paid: u64,
    unaided: u64,
    /// What recent batches have paid above the generation's own average.
    #[serde(alias = "regret")]
    excess: u64,
    batches: u64,
    /// The PPMd order that did best, and the size of the context at the time.
    order: Option<(u8, usize)>,
}

impl CompressionContext {
    fn bytes(&self) -> usize {
        self.members.iter().map(|member| member.candidate.bytes).sum()
    }

    /// The members that no other refers to. They lead to all the rest.
    pub fn tips(&self) -> &[ContextBatch] {
        &self.members[self.members.iter().map(|member| member.candidate.depth).max().unwrap_or(0)..]
    }

    /// None now and then, so that a change in the traffic can change the order.
    pub fn order(&self) -> Option<u8> {
        let is_due = |tried_at: usize| {
            self.bytes() > tried_at * 2 || self.batches.is_multiple_of(BATCHES_BETWEEN_TRIALS)
        };
        self.order.filter(|(_, tried_at)| !is_due(*tried_at)).map(|(order, _)| order)
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.members.is_empty()
            || (self.members.len() + 1 < MAX_CONTEXT_BATCHES && self.bytes() + bytes <= FULL_BYTES)
    }

    pub fn would_admit(&self, candidate: &ContextCandidate) -> bool {
        if candidate.depth > 0 && candidate.generation != self.generation {
            return false;
        }
        let (count, tips) = (self.members.len(), self.tips().len());
        let tips_after = tips.min(count.saturating_sub(candidate.depth)) + 1;
        let worth_it =
            tips_after <= FEW_REFERENCES.max(tips) || candidate.bytes >= WORTH_A_REFERENCE_BYTES;
        // A last member that refers to all the others lets later batches name it alone.
        let merges_references = candidate.depth == count
            && tips > 2
            && count < MAX_CONTEXT_BATCHES
            && candidate.bytes <= MAX_MERGING_BYTES;
        let is_readable = self.bytes() + candidate.bytes <= MAX_CONTEXT_BYTES / 8 * 7;
        is_readable && (merges_references || worth_it && self.has_room(candidate.bytes))
    }

    pub(crate) fn admit(&mut self, member: ContextBatch) {
        // A restore may show a batch as unsettled that the lane has admitted already.
        let is_new = self.members.iter().all(|other| other.batch != member.batch);
        if is_new && self.would_admit(&member.candidate) {
            self.members.push(member);
        }
    }

    /// Notes what a batch paid, and starts a new generation if this one has gone stale.
    pub(crate) fn learn(&mut self, candidate: &ContextCandidate, paid: u64, order: u8) {
        if self.order().is_none() {
            self.order = Some((order, self.bytes()));
        }
        self.batches += 1;
        let usual_percent =
            (self.paid.saturating_mul(100) / self.unaided.max(1)).min(STALE_PERCENT);
        (self.paid, self.unaided) = (self.paid + paid, self.unaided + candidate.weight);
        if self.has_room(candidate.bytes) {
            return;
        }
        self.excess = (self.excess + paid * 100).saturating_sub(candidate.weight * usual_percent);
        // While it grows again, a context gives about half of its saving.
        let rebuilding = self.members.iter().map(|member| member.candidate.weight).sum::<u64>()
            * (100 - usual_percent)
            / 2;
        if self.excess > rebuilding {
            self.renew();
        }
    }

    pub(crate) fn renew(&mut self) {
        *self = Self { generation: self.generation + 1, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seals batches of `bytes` that pay `percent` when there is context, each final `lag` later.
    fn run(
        context: &mut CompressionContext,
        batches: usize,
        bytes: usize,
        percent: u64,
        lag: usize,
    ) {
        let mut unfinalized = std::collections::VecDeque::new();
        for number in 0..batches {
            let (generation, depth) = (context.generation, context.members.len());
            let candidate = ContextCandidate {
                generation,
                depth,
                digest: Digest::of(b""),
                bytes,
                weight: 1_000,
            };
            context.learn(&candidate, if depth == 0 { 1_000 } else { percent * 10 }, 8);
            unfinalized.push_back(ContextBatch {
                batch: BatchId(uuid::Uuid::from_u128(number as u128)),
                block: 0,
                position: 0,
                candidate,
            });
            if unfinalized.len() > lag {
                context.admit(unfinalized.pop_front().unwrap());
            }
            assert!(
                context.members.len() <= MAX_CONTEXT_BATCHES
                    && context.bytes() <= MAX_CONTEXT_BYTES
            );
            assert!(
                context
                    .members
                    .iter()
                    .enumerate()
                    .all(|(index, member)| member.candidate.depth <= index)
            );
        }
    }

    #[test]
    fn a_context_that_helps_is_kept_and_named_in_few_references() {
        for (bytes, lag) in [(100, 3), (100, 90), (20_000, 3), (20_000, 90), (2 << 20, 3)] {
            let mut context = CompressionContext::default();
            run(&mut context, 3_000, bytes, 40, lag);
            assert!(context.generation == 0 && context.tips().len() <= 2, "{bytes} {lag}");
        }
    }

    #[test]
    fn a_context_that_stops_helping_is_replaced_soon() {
        let mut context = CompressionContext::default();
        run(&mut context, 500, 20_000, 40, 3);
        run(&mut context, 40, 20_000, 100, 3);
        assert_eq!(context.generation, 1);
    }
}
