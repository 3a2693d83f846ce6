//! The unclaimed jobs that one caller has seen. It only suggests candidates: claims decide.

use std::collections::{BTreeMap, BTreeSet};

use l1w_format::Entry;

use super::turns::take_turns;
use crate::limits::{MAX_BATCH_BYTES, MAX_BATCH_JOBS, MAX_BATCH_REQUESTS};
use crate::model::{Blockage, Job, Millis, Reason, RequestId, Role, Slot, Turn, WaitingRequest};

/// Whether a job fits shows only once it is compressed. After so many large jobs that did not, or one
/// small job, the rest are judged by their size.
const UNFIT_JOBS_TRIED: usize = 5;
const SMALL_JOB_BYTES: usize = 1 << 10;

/// A request's place in the backlog.
pub type Place = (Turn, u64, RequestId);

pub enum Waiting {
    /// So many jobs of about this size, as far as the index knows.
    Unread { jobs: usize, size: usize },
    /// Those that a consistent read has shown unclaimed, each with its entry once that is read too.
    Read(Vec<(Job, Option<Entry>)>),
}

#[derive(Default)]
pub struct Backlog {
    /// Requests named by doorbells, which the index may not show yet.
    pub(super) hints: BTreeSet<RequestId>,
    pub(super) waiting: BTreeMap<Place, Waiting>,
    /// Requests known to have nothing to offer, which the index may still show.
    pub(super) gone: BTreeSet<RequestId>,
    /// The turn that led the lane's last batch.
    pub(super) last_leader: Turn,
    /// The lane's last seal when `waiting` was read.
    last_seal: Option<(Millis, Role)>,
    /// The jobs that did not fit or are damaged, why, and the size from which on all are left out untried.
    unfit: BTreeSet<Slot>,
    passed_over: Option<Blockage>,
    too_large: Option<usize>,
}

impl Waiting {
    fn jobs(&self) -> usize {
        match self {
            Self::Unread { jobs, .. } => *jobs,
            Self::Read(jobs) => jobs.len(),
        }
    }

    fn sizes(&self) -> impl Iterator<Item = usize> {
        (0..self.jobs()).map(|index| match self {
            Self::Unread { size, .. } => *size,
            Self::Read(jobs) => jobs[index].0.item.size,
        })
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Unread { jobs, size } => jobs * size,
            Self::Read(_) => self.sizes().sum(),
        }
    }
}

impl Backlog {
    pub fn hinted(requests: impl IntoIterator<Item = RequestId>) -> Self {
        Self { hints: requests.into_iter().collect(), ..Self::default() }
    }

    fn times(&self) -> impl Iterator<Item = Millis> {
        self.waiting.keys().map(|(_, order, _)| Job::accepted_at(*order))
    }

    pub fn oldest(&self) -> Option<Millis> {
        self.times().min()
    }

    pub(super) fn jobs(&self) -> usize {
        self.waiting.values().map(Waiting::jobs).sum()
    }

    fn bytes(&self) -> usize {
        self.waiting.values().map(Waiting::bytes).sum()
    }

    /// None if it is empty.
    pub(super) fn summary(&self) -> Option<l1w_sender::Backlog> {
        Some(l1w_sender::Backlog {
            oldest: self.oldest()?,
            newest: self.times().max()?,
            bytes: self.bytes(),
            exceeds_a_batch: self.exceeds_a_batch(),
        })
    }

    pub fn exceeds_a_batch(&self) -> bool {
        self.jobs() >= MAX_BATCH_JOBS
            || self.waiting.len() >= MAX_BATCH_REQUESTS
            || self.bytes() > MAX_BATCH_BYTES
    }

    /// The jobs that the next batch may hold, in its order. Each is a request and an index into its jobs.
    pub(super) fn front(&self, most_bytes: usize) -> Vec<(Place, usize)> {
        let mut turns: Vec<_> = self.waiting.keys().map(|(turn, ..)| *turn).collect();
        turns.dedup();
        let have_led = turns.partition_point(|turn| *turn <= self.last_leader);
        turns.rotate_left(have_led);
        let queue = |turn: Turn| {
            let requests = self.waiting.range((turn, 0, RequestId(uuid::Uuid::nil()))..);
            requests.take_while(move |(place, _)| place.0 == turn).flat_map(|(place, waiting)| {
                waiting.sizes().enumerate().map(|(index, size)| ((*place, index), size))
            })
        };
        let mut requests = 0;
        let front = take_turns(turns.into_iter().map(queue), most_bytes).into_iter().take_while(
            |(_, index)| {
                requests += usize::from(*index == 0);
                requests <= MAX_BATCH_REQUESTS
            },
        );
        front.collect()
    }

    /// None until its request is read.
    pub(super) fn job(&self, (place, index): (Place, usize)) -> Option<&(Job, Option<Entry>)> {
        match self.waiting.get(&place)? {
            Waiting::Unread { .. } => None,
            Waiting::Read(jobs) => jobs.get(index),
        }
    }

    /// Forgets what was read if someone else has sealed a batch since, and so may have claimed it.
    pub(super) fn note_last_seal(&mut self, last_seal: Option<(Millis, Role)>) {
        if std::mem::replace(&mut self.last_seal, last_seal) != last_seal {
            for waiting in self.waiting.values_mut() {
                let jobs = waiting.jobs();
                *waiting = Waiting::Unread { jobs, size: waiting.bytes().div_ceil(jobs.max(1)) };
            }
        }
    }

    /// After the caller's own seal, which took no job that is still here.
    pub(super) fn adopt_last_seal(&mut self, last_seal: Option<(Millis, Role)>) {
        self.last_seal = last_seal;
    }

    /// Leaves out a job that does not fit now, for as long as this backlog lasts.
    pub(super) fn pass_over(&mut self, job: &Job, reason: Reason) {
        let size = job.item.size;
        if self.unfit.len() + 1 >= UNFIT_JOBS_TRIED || size <= SMALL_JOB_BYTES {
            self.too_large = Some(size - size / 4);
        }
        let earlier = self.passed_over.map(|blockage| blockage.from_bytes);
        let from_bytes = [earlier, self.too_large].into_iter().flatten().fold(size, usize::min);
        self.passed_over = Some(Blockage { reason, from_bytes });
        self.leave_out([job.slot()]);
    }

    pub(super) fn leave_out(&mut self, jobs: impl IntoIterator<Item = Slot>) {
        self.unfit.extend(jobs);
        self.tidy();
    }

    pub(super) fn tidy(&mut self) {
        self.remove(&BTreeSet::new());
    }

    pub fn passed_over(&self) -> Option<Blockage> {
        self.passed_over
    }

    pub(super) fn judges_by_size(&self) -> bool {
        self.too_large.is_some()
    }

    pub(super) fn add(&mut self, WaitingRequest { id, turn, order, jobs, bytes }: WaitingRequest) {
        let unread = Waiting::Unread { jobs, size: bytes.div_ceil(jobs.max(1)) };
        self.waiting.entry((turn, order, id)).or_insert(unread);
    }

    /// Drops these jobs, those that are left out, and the requests that then have none.
    pub(super) fn remove(&mut self, taken: &BTreeSet<Slot>) {
        let Self { waiting, gone, unfit, too_large, .. } = self;
        let may_fit = |size: usize| too_large.is_none_or(|too_large| size < too_large);
        waiting.retain(|(.., id), waiting| {
            let is_left = match waiting {
                // Among several, some may be smaller than the rest.
                Waiting::Unread { jobs, size } => *jobs > 1 || may_fit(*size),
                Waiting::Read(jobs) => {
                    jobs.retain(|(job, _)| {
                        let slot = job.slot();
                        may_fit(job.item.size) && !unfit.contains(&slot) && !taken.contains(&slot)
                    });
                    !jobs.is_empty()
                }
            };
            gone.extend((!is_left).then_some(*id));
            is_left
        });
    }
}
