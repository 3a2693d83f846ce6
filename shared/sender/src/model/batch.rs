use std::ops::RangeInclusive;

use l1w_chain::{Cost, Digest, Wei};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{BatchId, Content, ContextCandidate, Frame, LaneId, Millis, Part, SendState};
use crate::limits::{MAX_PARTS, SMALLEST_PART_BYTES};

/// Jobs that are encoded together, or transactions of the lane's own that carry no job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub id: BatchId,
    pub lane: LaneId,
    pub opened_at: Millis,
    /// The number and total size of the jobs that it tries to claim.
    pub candidates: usize,
    pub candidate_bytes: usize,
    /// The turn of the tenant whose jobs come first in it.
    #[serde(default)]
    pub leader: u32,
    pub moments: Moments,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Its candidates are being claimed.
    Open,
    /// Its members and bytes are fixed.
    Sealed(Sealed),
    /// It is final, or has no members, and the lane has finished with it.
    Done(Sealed),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed {
    /// The candidates that were cancelled or claimed elsewhere; the rest are its members.
    pub excluded: Vec<Excluded>,
    pub parts: Vec<Part>,
    /// Ties together the slices of a frame that held the whole batch. Each seal draws a new one.
    pub stream_id: Uuid,
    /// What the empty transactions that displaced its parts have cost.
    pub wasted: Cost,
    /// Present if a copy of the batch is stored, so that it can join the lane's context.
    pub context_candidate: Option<ContextCandidate>,
    pub anchors: Option<Anchors>,
    /// What its members would cost at one transaction each.
    pub gas_unbatched: u64,
}

/// A batch's first members, which go on chain as one root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchors {
    pub count: usize,
    pub root: Digest,
    /// Before frames of version 2, the root was a payload of the stream.
    #[serde(default)]
    pub is_in_the_clear: bool,
}

/// When the service saw each step. These inform people, and decide nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moments {
    pub oldest_job: Millis,
    pub sealed: Option<Millis>,
    pub mined: Option<Millis>,
    pub confirmed: Option<Millis>,
}

/// A run of candidates: the slot of the first, the bytes of all, and how many follow the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excluded(pub usize, pub usize, #[serde(default)] pub usize);

impl Excluded {
    pub fn slots(self) -> RangeInclusive<usize> {
        self.0..=self.0 + self.2
    }

    pub fn bytes(self) -> usize {
        self.1
    }

    /// From candidates' slots, which rise, and their sizes.
    pub fn runs(candidates: &[(usize, usize)]) -> Vec<Self> {
        let runs = candidates.chunk_by(|before, after| before.0 + 1 == after.0);
        runs.map(|run| Self(run[0].0, run.iter().map(|(_, size)| size).sum(), run.len() - 1))
            .collect()
    }
}

/// What a lane must know of an unfinished batch without reading it. It is derived from the batch, and
/// stored in the same item, where the index shows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub opened_at: Millis,
    pub is_open: bool,
    pub unsigned: usize,
    /// The parts that are signed and not final, and the most that they can cost.
    pub signed: usize,
    pub reserved: Wei,
    /// Once every part is in a block: the highest nonce and the lowest block of those that are not final.
    pub mined: Option<(u64, u64)>,
}

impl Summary {
    /// Whether the batch will still have the lane send or pay something.
    pub fn is_outstanding(&self) -> bool {
        self.is_open || self.unsigned + self.signed > 0
    }

    /// Covers what the lane's totals are made of. It is 0 for a batch that adds nothing to them.
    pub(crate) fn checksum(&self, batch: BatchId) -> u64 {
        let Self { is_open, unsigned, signed, reserved, .. } = self;
        let text = format!("{batch} {is_open} {unsigned} {signed} {reserved}");
        let checksum = u64::from_be_bytes(Digest::of(text.as_bytes()).prefix());
        if self.is_outstanding() { checksum } else { 0 }
    }
}

impl Batch {
    /// `sizes` are those of its candidates.
    pub fn open(id: BatchId, lane: LaneId, opened_at: Millis, sizes: &[usize]) -> Self {
        Self {
            id,
            lane,
            opened_at,
            candidates: sizes.len(),
            candidate_bytes: sizes.iter().sum(),
            leader: 0,
            moments: Moments::default(),
            phase: Phase::Open,
        }
    }

    pub fn jobless(id: BatchId, lane: LaneId, at: Millis, contents: Vec<Content>) -> Self {
        let parts = contents.into_iter().map(Part::unsigned).collect();
        let phase = Phase::Sealed(Sealed { parts, ..Sealed::default() });
        Self { phase, ..Self::open(id, lane, at, &[]) }
    }

    /// None while it is open.
    pub fn sealed(&self) -> Option<&Sealed> {
        match &self.phase {
            Phase::Open => None,
            Phase::Sealed(sealed) | Phase::Done(sealed) => Some(sealed),
        }
    }

    pub fn parts(&self) -> &[Part] {
        self.sealed().map_or(&[], |sealed| &sealed.parts)
    }

    pub fn is_final(&self) -> bool {
        self.phase != Phase::Open && self.parts().iter().all(|part| part.finalized().is_some())
    }

    pub fn signed_parts(&self) -> impl Iterator<Item = (&Content, &SendState)> {
        self.parts().iter().filter_map(|part| Some((&part.content, part.send_state()?)))
    }

    pub fn part_on(&self, nonce: u64) -> Option<(&Content, &SendState)> {
        self.signed_parts().find(|(_, send)| send.nonce == nonce)
    }

    /// The part that is signed next.
    pub fn first_unsigned(&self) -> Option<&Content> {
        self.parts().iter().find(|part| part.is_unsigned()).map(|part| &part.content)
    }

    pub fn unsigned_bytes(&self) -> usize {
        let unsigned = self.parts().iter().filter(|part| part.is_unsigned());
        unsigned.filter_map(|part| part.content.frame()).map(Frame::bytes).sum()
    }

    /// The fewest bytes to which `frame` can be cut, so that the batch would stay within [`MAX_PARTS`]
    /// if all its parts that are in no block were cut as small.
    pub fn smallest_piece(&self, frame: &Frame) -> usize {
        let pieces = |part: &Part, piece: usize| match (part.whereabouts(), part.content.frame()) {
            (Some((_, Some(_))), _) | (_, None) => 1,
            (_, Some(frame)) => frame.bytes().div_ceil(piece),
        };
        let fits = |piece: &usize| {
            self.parts().iter().map(|part| pieces(part, *piece)).sum::<usize>() <= MAX_PARTS
        };
        let sizes = std::iter::successors(Some(SMALLEST_PART_BYTES), |size| Some(size + size / 8));
        sizes.take_while(|size| *size < frame.bytes()).find(fits).unwrap_or(frame.bytes())
    }

    /// None once it is done.
    pub fn summary(&self) -> Option<Summary> {
        let sends = || self.signed_parts().map(|(_, send)| send);
        let is_open = self.phase == Phase::Open;
        let unsigned = self.parts().iter().filter(|part| part.is_unsigned()).count();
        let places = sends().map(|send| Some((send.nonce, send.tracking.mined.as_ref()?.block)));
        let places = places.collect::<Option<Vec<_>>>().filter(|_| !is_open && unsigned == 0);
        let extremes = |a: (u64, u64), b: (u64, u64)| (a.0.max(b.0), a.1.min(b.1));
        (!matches!(self.phase, Phase::Done(_))).then(|| Summary {
            opened_at: self.opened_at,
            is_open,
            unsigned,
            signed: sends().count(),
            reserved: sends().map(SendState::reserved).fold(0, Wei::saturating_add),
            mined: places.map(|places| places.into_iter().reduce(extremes).unwrap_or_default()),
        })
    }
}
