use l1w_format::Place;
use serde::{Deserialize, Serialize};

use super::{
    BatchId, Cargo, Claim, Cost, Digest, Hash, LaneId, Live, Millis, Origin, Part, Progress,
    Record, Stamp,
};
use crate::ports::Listing;
use crate::rules::{Offer, share};

/// Jobs that are encoded together, or transactions of the lane's own that carry no job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub id: BatchId,
    pub lane: LaneId,
    pub opened_at: Millis,
    pub phase: Phase,
    /// The number and total size of the candidates in its plan.
    pub candidates: usize,
    pub candidate_bytes: usize,
    /// The candidates that belong elsewhere; the rest are its members.
    pub excluded: Vec<Excluded>,
    pub parts: Vec<Part>,
    /// What displacing its refused parts has cost.
    pub wasted: Cost,
    /// Present if a copy of it is stored, so that it can join the lane's context.
    pub offer: Option<Offer>,
    pub anchors: Option<Anchors>,
    /// What its members would cost at one transaction each.
    pub gas_unbatched: u64,
    pub moments: Moments,
}

/// A batch's first members, which go on chain as one root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchors {
    pub count: usize,
    pub root: Digest,
}

/// When the service saw each. They decide nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moments {
    pub oldest_job: Millis,
    pub sealed: Option<Millis>,
    pub mined: Option<Millis>,
    pub confirmed: Option<Millis>,
}

/// A batch of jobs, for people to look at. The index shows it once the batch is done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchReport {
    pub opened_at: Millis,
    pub jobs: usize,
    pub tx_hash: Option<Hash>,
    pub block: Option<u64>,
    /// Once it is final.
    pub cost: Option<Cost>,
    pub gas_unbatched: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Its candidates are being claimed.
    Open,
    /// Its members and bytes are fixed.
    Sealed,
    /// Its members are stamped, or it has none.
    Done,
}

/// A candidate's slot and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excluded(pub usize, pub usize);

/// What the index shows of a sealed batch, so that a tick need not read those that only wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchSummary {
    /// Once all its live parts are seen mined: their highest nonce and their lowest block.
    pub mined: Option<(u64, u64)>,
}

impl Batch {
    pub fn key_of(id: BatchId) -> String {
        format!("batch#{id}")
    }

    /// The index partition that shows a lane's sealed batches.
    pub fn active_list(lane: &LaneId) -> String {
        format!("active#{lane}")
    }

    pub fn done_list(lane: &LaneId) -> String {
        format!("done#{lane}")
    }

    pub fn leaves_key(root: Digest) -> String {
        format!("leaves#{root}")
    }

    pub fn frame_key(id: BatchId, digest: Digest) -> String {
        format!("frame#{id}#{digest}")
    }

    pub fn context_key(id: BatchId, offer: &Offer) -> String {
        format!("context#{id}#{}", offer.digest)
    }

    pub(crate) fn open(id: BatchId, lane: LaneId, opened_at: Millis, plan: &super::Plan) -> Self {
        Self {
            id,
            lane,
            opened_at,
            phase: Phase::Open,
            candidates: plan.0.len(),
            candidate_bytes: plan.0.iter().map(|candidate| candidate.size).sum(),
            excluded: Vec::new(),
            parts: Vec::new(),
            wasted: Cost::default(),
            offer: None,
            anchors: None,
            gas_unbatched: 0,
            moments: Moments::default(),
        }
    }

    pub(crate) fn jobless(id: BatchId, lane: LaneId, at: Millis, cargo: Vec<Cargo>) -> Self {
        let parts = cargo.into_iter().map(Part::unsigned).collect();
        Self { phase: Phase::Sealed, parts, ..Self::open(id, lane, at, &super::Plan::default()) }
    }

    pub fn is_final(&self) -> bool {
        self.phase != Phase::Open && self.parts.iter().all(|part| part.finalized().is_some())
    }

    /// The part on this nonce, and its place. Places shift as parts are split or dropped.
    pub(crate) fn live_part(&self, nonce: u64) -> Option<(usize, Live)> {
        let mut live =
            self.parts.iter().enumerate().filter_map(|(place, part)| Some((place, part.live()?)));
        live.find(|(_, live)| live.nonce == nonce).map(|(place, live)| (place, live.clone()))
    }

    pub fn unsigned_parts(&self) -> usize {
        self.parts.iter().filter(|part| part.progress == Progress::Unsigned).count()
    }

    pub fn is_member(&self, slot: usize) -> bool {
        self.excluded.binary_search_by_key(&slot, |excluded| excluded.0).is_err()
    }

    fn excluded_before(&self, slot: usize) -> &[Excluded] {
        &self.excluded[..self.excluded.partition_point(|excluded| excluded.0 < slot)]
    }

    /// A member's place among the payloads.
    pub fn index_of(&self, claim: Claim) -> usize {
        let place = claim.slot - self.excluded_before(claim.slot).len();
        place.saturating_sub(self.anchors.map_or(0, |anchors| anchors.count - 1))
    }

    fn cost(&self) -> Option<Cost> {
        self.parts.iter().map(|part| Some(part.finalized()?.cost)).chain([Some(self.wasted)]).sum()
    }

    /// None unless it is sealed, and holds jobs.
    pub fn report(&self) -> Option<BatchReport> {
        let first = self.parts.first().filter(|_| self.candidates > 0)?.whereabouts();
        Some(BatchReport {
            opened_at: self.opened_at,
            jobs: self.candidates - self.excluded.len(),
            tx_hash: first.map(|(hash, _)| hash.clone()),
            block: self.parts.last()?.whereabouts().and_then(|(_, block)| block),
            cost: self.cost(),
            gas_unbatched: self.gas_unbatched,
        })
    }

    /// What a member of this size is stamped with, once every part is final.
    pub fn stamp(&self, claim: Claim, size: usize) -> Option<Stamp> {
        let mined: Vec<_> = self.parts.iter().map(Part::finalized).collect::<Option<_>>()?;
        let bytes = |excluded: &[Excluded]| excluded.iter().map(|one| one.1).sum::<usize>();
        let start = claim.offset - bytes(self.excluded_before(claim.slot));
        let cost = self.cost()?;
        Some(Stamp {
            block: mined.iter().map(|part| part.block).max()?,
            tx_hashes: mined.iter().map(|part| part.tx_hash.clone()).collect(),
            index: self.index_of(claim),
            origin: Origin {
                sender: self.lane.sender.clone(),
                places: mined
                    .iter()
                    .map(|part| Place { block: part.block, position: part.position })
                    .collect(),
                root: self.anchors.map(|anchors| anchors.root),
                batch: Some(self.id),
            },
            cost: share(cost, start..start + size, self.candidate_bytes - bytes(&self.excluded)),
        })
    }

    fn summary(&self) -> BatchSummary {
        let unfinished = self.parts.iter().filter(|part| part.finalized().is_none());
        let places = unfinished.map(|part| {
            let live = part.live()?;
            Some((live.nonce, live.mined.as_ref()?.block))
        });
        let extremes = |places: Vec<(u64, u64)>| {
            places.into_iter().reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)))
        };
        // One that only lacks its stamps is due for a look at any block.
        BatchSummary {
            mined: places.collect::<Option<_>>().map(|places| extremes(places).unwrap_or_default()),
        }
    }
}

impl Record for Batch {
    fn key(&self) -> String {
        Self::key_of(self.id)
    }

    fn listing(&self) -> Option<Listing> {
        let (list, summary) = match self.phase {
            Phase::Open => return None,
            Phase::Sealed => {
                (Self::active_list(&self.lane), serde_json::to_string(&self.summary()))
            }
            Phase::Done => (Self::done_list(&self.lane), serde_json::to_string(&self.report()?)),
        };
        Some(Listing { list, order: self.opened_at, summary: summary.unwrap_or_default() })
    }
}
