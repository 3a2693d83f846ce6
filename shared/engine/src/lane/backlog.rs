//! The unclaimed jobs that one caller has seen. It only suggests candidates: claims decide.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use l1w_format::{Entry, Kind};
use l1w_records::Listed;

use super::LaneDriver;
use crate::limits::{MAX_BATCH_BYTES, MAX_BATCH_JOBS};
use crate::model::{Blockage, Candidate, Digest, Job, JobId, JobState, Millis, Plan, Reason, Role};
use crate::{Engine, Error, Result};

/// Whether a job fits shows only once it is compressed. After so many large jobs that did not, or one
/// small job, the rest are judged by their size.
const UNFIT_JOBS_TRIED: usize = 5;
const SMALL_JOB_BYTES: usize = 1 << 10;
/// How much further into the index a lane looks while it passes over jobs.
const DEEPER_LOOK: usize = 8;

struct Waiting {
    size: usize,
    /// Present once a consistent read has shown the job unclaimed.
    entry: Option<Entry>,
}

#[derive(Default)]
pub struct Backlog {
    /// Jobs named by doorbells, which the index may not show yet.
    hints: BTreeSet<JobId>,
    waiting: BTreeMap<(u64, JobId), Waiting>,
    /// Jobs known to be claimed, which the index may still show.
    gone: BTreeSet<JobId>,
    /// The lane's last seal when `waiting` was read.
    last_seal: Option<(Millis, Role)>,
    /// The jobs that did not fit, why, and the size from which on all are left out untried.
    unfit: BTreeSet<JobId>,
    passed_over: Option<Blockage>,
    too_large: Option<usize>,
}

impl Backlog {
    pub fn hinted(jobs: impl IntoIterator<Item = JobId>) -> Self {
        Self { hints: jobs.into_iter().collect(), ..Self::default() }
    }

    pub fn oldest(&self) -> Option<Millis> {
        self.waiting.first_key_value().map(|((order, _), _)| Job::accepted_at(*order))
    }

    /// None if it is empty.
    pub(super) fn summary(&self) -> Option<l1w_sender::Backlog> {
        Some(l1w_sender::Backlog {
            oldest: self.oldest()?,
            newest: Job::accepted_at(self.waiting.last_key_value()?.0.0),
            bytes: self.waiting.values().map(|job| job.size).sum(),
            exceeds_a_batch: self.exceeds_a_batch(),
        })
    }

    pub(super) fn is_oldest(&self, job: JobId) -> bool {
        self.waiting.first_key_value().is_some_and(|((_, id), _)| *id == job)
    }

    /// The oldest jobs that one batch may hold.
    fn front(&self) -> impl Iterator<Item = (&(u64, JobId), &Waiting)> {
        let mut bytes = 0;
        self.waiting.iter().take(MAX_BATCH_JOBS).take_while(move |(_, job)| {
            bytes += job.size;
            bytes <= MAX_BATCH_BYTES
        })
    }

    pub fn exceeds_a_batch(&self) -> bool {
        self.waiting.len() >= MAX_BATCH_JOBS || self.front().count() < self.waiting.len()
    }

    /// Forgets what was read if someone else has sealed a batch since, and so may have claimed it.
    pub(super) fn note_last_seal(&mut self, last_seal: Option<(Millis, Role)>) {
        if std::mem::replace(&mut self.last_seal, last_seal) != last_seal {
            self.waiting.values_mut().for_each(|job| job.entry = None);
        }
    }

    /// After the caller's own seal, which took no job that is still here.
    pub(super) fn adopt_last_seal(&mut self, last_seal: Option<(Millis, Role)>) {
        self.last_seal = last_seal;
    }

    /// Leaves out a job that does not fit now, for as long as this backlog lasts.
    pub(super) fn pass_over(&mut self, job: Candidate, reason: Reason) {
        self.unfit.insert(job.id);
        if self.unfit.len() >= UNFIT_JOBS_TRIED || job.size <= SMALL_JOB_BYTES {
            self.too_large = Some(job.size - job.size / 4);
        }
        let earlier = self.passed_over.map(|blockage| blockage.from_bytes);
        let from_bytes = [earlier, self.too_large].into_iter().flatten().fold(job.size, usize::min);
        self.passed_over = Some(Blockage { reason, from_bytes });
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|(_, id), job| self.may_fit(*id, job.size));
        self.waiting = waiting;
    }

    pub fn passed_over(&self) -> Option<Blockage> {
        self.passed_over
    }

    fn may_fit(&self, job: JobId, size: usize) -> bool {
        !self.unfit.contains(&job) && self.too_large.is_none_or(|too_large| size < too_large)
    }

    fn add(&mut self, order: u64, job: JobId, size: usize) {
        if self.may_fit(job, size) {
            self.waiting.entry((order, job)).or_insert(Waiting { size, entry: None });
        }
    }

    pub(super) fn remove(&mut self, plan: &Plan) {
        let taken: BTreeSet<_> = plan.0.iter().map(|candidate| candidate.id).collect();
        self.waiting.retain(|(_, id), _| !taken.contains(id));
        self.gone.extend(taken);
    }
}

impl LaneDriver<'_> {
    /// The first `limit` unclaimed jobs of each shard and of this lane's own, as far as the index knows.
    pub(crate) async fn list_waiting(
        &self,
        shards: &[usize],
        limit: usize,
    ) -> Result<Vec<Vec<Listed>>> {
        let name = &self.network.name;
        let mut lists: Vec<_> = shards.iter().map(|shard| Job::waiting_list(name, shard)).collect();
        lists.push(Job::waiting_list(name, &self.id.sender));
        try_join_all(lists.iter().map(|list| self.engine.store.list(list, limit))).await
    }

    pub(crate) async fn oldest_waiting(&self, shards: &[usize]) -> Result<Option<Millis>> {
        let firsts = self.list_waiting(shards, 1).await?.into_iter().flatten();
        Ok(firsts.map(|listed| Job::accepted_at(listed.order)).min())
    }

    /// Tops the backlog up from the index, without reading any payload.
    pub(crate) async fn peek(&self, backlog: &mut Backlog, shards: &[usize]) -> Result<()> {
        if backlog.exceeds_a_batch() {
            return Ok(());
        }
        // A little over an even share, since shards fill unevenly.
        let limit = (MAX_BATCH_JOBS * 5 / 4).div_ceil(shards.len().max(1));
        let limit = limit * if backlog.too_large.is_some() { DEEPER_LOOK } else { 1 };
        let pages = self.list_waiting(shards, limit).await?;
        // Past the end of a full page, that shard's jobs would be missing from the order.
        let full_pages = pages.iter().filter(|page| page.len() == limit);
        let horizon = full_pages.filter_map(|page| Some(page.last()?.order)).min();

        let mut still_shown = BTreeSet::new();
        for listed in pages.into_iter().flatten() {
            let (Some(id), Ok(size)) = (Job::id_in(&listed.key), listed.summary.parse()) else {
                return Err(Error::Corrupt(format!("{} is listed as a job", listed.key)));
            };
            backlog.hints.remove(&id);
            if backlog.gone.contains(&id) {
                still_shown.insert(id);
            } else if horizon.is_none_or(|horizon| listed.order <= horizon) {
                backlog.add(listed.order, id, size);
            }
        }
        backlog.gone = still_shown;

        if backlog.waiting.len() < backlog.hints.len() {
            let hints = Vec::from_iter(std::mem::take(&mut backlog.hints));
            for job in self.engine.store.jobs(&hints).await?.into_iter().flatten() {
                let is_ours = job.network == self.network.name
                    && job.pin.as_ref().is_none_or(|lane| *lane == self.id.sender);
                if job.state == JobState::Waiting && is_ours {
                    backlog.add(job.order, job.id, job.size);
                }
            }
        }
        Ok(())
    }

    /// The oldest jobs that are still unclaimed, as many as one batch may hold, with their payloads.
    /// Anchors come first.
    pub(crate) async fn load(&self, backlog: &mut Backlog) -> Result<(Plan, Vec<Entry>)> {
        let unread = backlog.front().filter(|(_, job)| job.entry.is_none());
        let unread: Vec<_> = unread.map(|(place, _)| *place).collect();
        let ids: Vec<_> = unread.iter().map(|(_, id)| *id).collect();
        let mut jobs = Vec::new();
        for (place, job) in unread.into_iter().zip(self.engine.store.jobs(&ids).await?) {
            backlog.waiting.remove(&place);
            match job.filter(|job| job.state == JobState::Waiting) {
                Some(job) => jobs.push(job),
                None => drop(backlog.gone.insert(place.1)),
            }
        }
        for (job, entry) in jobs.iter().zip(self.engine.entries(&jobs).await?) {
            match entry {
                Ok(entry) => {
                    drop(backlog.waiting.insert(
                        (job.order, job.id),
                        Waiting { size: job.size, entry: Some(entry) },
                    ))
                }
                // It goes on waiting, and so raises the alarm, but holds up no other job.
                Err(error) => {
                    tracing::error!(%error, "cannot be published; cancel it");
                    backlog.gone.insert(job.id);
                }
            }
        }
        let loaded = backlog.front().map_while(|((_, id), job)| {
            Some((Candidate { id: *id, size: job.size }, job.entry.clone()?))
        });
        let mut loaded: Vec<_> = loaded.collect();
        loaded.sort_by_key(|(_, entry)| entry.kind != Kind::AnchorRoot);
        let (candidates, entries) = loaded.into_iter().unzip();
        Ok((Plan(candidates), entries))
    }
}

impl Engine {
    /// The payloads of jobs that are not confirmed, each checked against its digest; of an anchor, its leaf.
    pub(crate) async fn entries(&self, jobs: &[Job]) -> Result<Vec<Result<Entry>>> {
        let keys: Vec<_> = jobs.iter().filter_map(Job::blob_key).collect();
        let mut blobs = self.store.blobs(&keys).await?.into_iter();
        let entry = |job: &Job| {
            if let Some(leaf) = job.leaf() {
                return Ok(Entry { kind: job.kind, data: leaf.to_vec().into() });
            }
            let data =
                if job.blob_key().is_some() { blobs.next().flatten() } else { job.inline.clone() };
            data.filter(|data| Digest::of(data) == job.digest)
                .map(|data| Entry { kind: job.kind, data })
                .ok_or_else(|| Error::Corrupt(format!("job {} lacks its payload", job.id)))
        };
        Ok(jobs.iter().map(entry).collect())
    }
}
