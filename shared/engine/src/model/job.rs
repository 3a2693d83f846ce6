use std::sync::Arc;

use l1w_format::Place;
use serde::{Deserialize, Serialize};

use super::{Address, BatchId, Cost, Digest, Fate, Hash, Item, JobId, Millis, Request, Slot};
use crate::limits::MAX_REQUEST_ITEMS;

/// One payload for one network: an item of a request, as that was last read.
#[derive(Clone)]
pub struct Job {
    pub id: JobId,
    pub request: Arc<Request>,
    pub number: usize,
    pub item: Item,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    Waiting,
    Claimed(Claim),
    Cancelled,
    /// Marked so before format 5. Now only its batch says that a job is confirmed.
    Confirmed(Confirmation),
    /// After a restore its key made two jobs, and the one in this slot stands for both.
    Repeat(Slot),
}

/// A job's place among its batch's candidates. Written once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub batch: BatchId,
    pub slot: usize,
    /// The bytes of the candidates before it.
    pub offset: usize,
}

/// Where a job is, for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirmation {
    pub tx_hashes: Vec<Hash>,
    /// The block that holds the last part.
    pub block: u64,
    pub index: usize,
    pub cost: Cost,
    pub origin: Origin,
}

/// What a receipt needs beside the hashes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub sender: Address,
    pub places: Vec<Place>,
    /// Of the batch's anchors.
    pub root: Option<Digest>,
    /// None for a job that recovery marked before format 5.
    pub batch: Option<BatchId>,
}

const ORDERS_PER_MICROSECOND: u64 = MAX_REQUEST_ITEMS as u64;

impl Job {
    pub fn new(request: &Arc<Request>, number: usize, item: Item) -> Self {
        // A key is often made from the data, and ids are logged, so an anchor's id does not follow from it.
        let key = item.key.as_ref().filter(|_| item.salt.is_none());
        let id = key.map_or(JobId(request.stored_as.slot(number).into()), |key| key.id);
        Self { id, request: request.clone(), number, item }
    }

    pub fn slot(&self) -> Slot {
        self.request.id.slot(self.number)
    }

    /// When it was accepted and its place in the request. Batches keep this order, since
    /// neighbours tend to be alike and so compress well.
    pub fn order(&self) -> u64 {
        self.request.order + self.number as u64
    }

    pub fn state(&self) -> JobState {
        let shifted = |from: usize, by: isize| from.saturating_add_signed(by);
        match self.request.fates.of(self.number) {
            Fate::Waiting => JobState::Waiting,
            Fate::Cancelled => JobState::Cancelled,
            Fate::Confirmed(confirmation) => JobState::Confirmed((**confirmation).clone()),
            &Fate::Claimed { batch, slots_ahead, bytes_ahead } => JobState::Claimed(Claim {
                batch,
                slot: shifted(self.number, slots_ahead),
                offset: shifted(self.item.offset, bytes_ahead),
            }),
            &Fate::Repeat { request, slots_ahead } => {
                JobState::Repeat(request.slot(shifted(self.number, slots_ahead)))
            }
        }
    }

    /// For each job that exists, the fate by which `state` gives the claim beside it.
    pub(crate) fn claimed(jobs: &[Option<Self>], claims: Vec<Claim>) -> Vec<(&Self, Fate)> {
        let existing =
            jobs.iter().zip(claims).filter_map(|(job, claim)| Some((job.as_ref()?, claim)));
        let claimed = existing.map(|(job, Claim { batch, slot, offset })| {
            let (slots_ahead, bytes_ahead) =
                (ahead(slot, job.number), ahead(offset, job.item.offset));
            (job, Fate::Claimed { batch, slots_ahead, bytes_ahead })
        });
        claimed.collect()
    }

    pub(crate) fn repeating(&self, Slot { request, number }: Slot) -> Fate {
        Fate::Repeat { request, slots_ahead: ahead(number, self.number) }
    }

    pub(crate) fn claim(&self) -> Option<Claim> {
        match self.state() {
            JobState::Claimed(claim) => Some(claim),
            _ => None,
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        *self.request.fates.of(self.number) == Fate::Waiting
    }

    pub(crate) fn has_content(&self, network: &str, item: &Item) -> bool {
        (&*self.request.network, self.item.content()) == (network, item.content())
    }

    pub(crate) fn order_at(millis: Millis) -> u64 {
        millis.saturating_mul(1_000 * ORDERS_PER_MICROSECOND)
    }

    /// That of a request's first job.
    pub fn order_of(accepted_micros: u64) -> u64 {
        accepted_micros * ORDERS_PER_MICROSECOND
    }

    pub fn accepted_at(order: u64) -> Millis {
        order / ORDERS_PER_MICROSECOND / 1_000
    }
}

fn ahead(this: usize, of: usize) -> isize {
    this as isize - of as isize
}
