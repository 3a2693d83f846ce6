//! The jobs that the table shows as unpublished.

use std::collections::{BTreeMap, BTreeSet};

use l1w_format::Kind;

use super::keys::in_portions;
use crate::lane::Pass;
use crate::limits::{MAX_BATCH_JOBS, MAX_REQUEST_ITEMS, SHARDS};
use crate::model::{Batch, BatchId, Digest, Fate, Job, Plan, Request, RequestId, Slot, keys};
use crate::{Engine, Error, Result};

/// A payload's kind and digest; for an anchor, its leaf.
pub type Content = (Kind, Digest);

#[derive(Clone, Copy)]
pub struct Payload {
    pub content: Content,
    pub size: usize,
}

pub struct Unpublished {
    requests: Vec<RequestId>,
    /// The batches that have claimed some of the jobs, and have not landed.
    unlanded: BTreeSet<BatchId>,
    /// Of jobs with equal content, the oldest is last.
    by_content: BTreeMap<Content, Vec<(u64, Slot)>>,
    /// Those of them whose mode is `blob`, oldest first.
    blob_jobs: BTreeMap<(u64, Slot), Payload>,
}

impl Unpublished {
    /// Each pass must hold its lane's open batches, and those with unsigned parts. Payloads are not read.
    pub async fn read(engine: &Engine, passes: &[Pass<'_>]) -> Result<Self> {
        let (mut ids, mut unlanded) = (BTreeSet::new(), BTreeSet::new());
        for pass in passes {
            for batch in pass.lane().batches.iter().filter(|batch| batch.candidates > 0) {
                ids.extend(engine.keep_plan(batch).await?.0.iter().map(|job| job.slot.request));
                unlanded.insert(batch.id);
            }
            // Every lane has a list of its own, and shares those of the shards.
            let shards = if std::ptr::eq(pass, &passes[0]) { 0..SHARDS } else { 0..0 };
            let shown = pass.driver.list_waiting(&Vec::from_iter(shards), usize::MAX).await?;
            ids.extend(shown.requests.iter().map(|request| request.id));
        }
        let mut all = Self {
            requests: ids.into_iter().collect(),
            unlanded,
            by_content: BTreeMap::new(),
            blob_jobs: BTreeMap::new(),
        };

        let mut by_content: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ids in all.requests.chunks(MAX_REQUEST_ITEMS) {
            let requests =
                Vec::from_iter(engine.requests(ids.iter().copied()).await?.into_values());
            for requests in in_portions(&requests) {
                for job in engine.jobs_of(requests, |it, number| all.holds(it, number)).await? {
                    let content = (job.item.kind, job.item.leaf().map_or(job.item.digest, Digest));
                    by_content.entry(content).or_default().push((job.order(), job.slot()));
                    if job.item.is_blob {
                        all.blob_jobs.insert(
                            (job.order(), job.slot()),
                            Payload { content, size: job.item.size },
                        );
                    }
                }
            }
        }
        by_content.values_mut().for_each(|alike| alike.sort_by(|a, b| b.cmp(a)));
        all.by_content = by_content;
        Ok(all)
    }

    fn holds(&self, request: &Request, number: usize) -> bool {
        let fate = request.fates.of(number);
        *fate == Fate::Waiting || fate.batch().is_some_and(|batch| self.unlanded.contains(&batch))
    }

    /// The oldest job with this content that has no match yet. A blob does not do for a job of another mode.
    pub fn take(&mut self, content: &Content, is_in_blobs: bool) -> Option<Slot> {
        let alike = self.by_content.get_mut(content)?;
        let job = alike.remove(
            alike.iter().rposition(|job| !is_in_blobs || self.blob_jobs.contains_key(job))?,
        );
        self.blob_jobs.remove(&job);
        Some(job.1)
    }

    /// As many as one batch may hold, of those that have no match yet.
    pub fn oldest_blob_jobs(&self) -> Vec<Payload> {
        self.blob_jobs.values().take(MAX_BATCH_JOBS).copied().collect()
    }

    /// Once the history is read: writes the keys that a torn backup lacks, and cancels the jobs that lack
    /// their payloads. Retention takes one only once its job is published or cancelled, and the published
    /// ones are known by now. If an open batch claimed one of the others, it could never be sealed.
    pub async fn mend(&self, engine: &Engine) -> Result<()> {
        for ids in self.requests.chunks(MAX_REQUEST_ITEMS) {
            let requests = || async { engine.requests(ids.iter().copied()).await };
            engine.mend_keys(&Vec::from_iter(requests().await?.into_values())).await?;
            // One at a time, so that memory holds the payloads of only one.
            for request in requests().await?.values() {
                let jobs =
                    engine.jobs_of([request], |it, at| *it.fates.of(at) == Fate::Waiting).await?;
                let entries = engine.entries(&Vec::<&Job>::from_iter(&jobs)).await?;
                for (job, _) in jobs.iter().zip(entries).filter(|(_, entry)| entry.is_err()) {
                    tracing::warn!(job = %job.id, "cancelled again, since retention has taken its payload");
                    engine.cancel_job(job).await?;
                }
            }
        }
        Ok(())
    }
}

impl Engine {
    /// The batch may have finished in the forgotten time, and then retention deletes its plan, or has done
    /// so. Writing the plan again clears its expiry.
    async fn keep_plan(&self, batch: &Batch) -> Result<Plan> {
        let plan = match self.plan_of(batch).await {
            Err(Error::Corrupt(_)) => {
                let requests = self.store.requests_claimed_by(batch.id).await?;
                let is_claimed =
                    |it: &Request, number| it.fates.of(number).batch() == Some(batch.id);
                Plan::from_claims(batch.candidates, &self.jobs_of(&requests, is_claimed).await?)
            }
            plan => plan?,
        };
        self.store.put_blobs(vec![(keys::plan(batch.id), plan.to_bytes().into())]).await?;
        Ok(plan)
    }
}
