//! The jobs that the table shows as unpublished, by their content. Payloads are not read.

use std::collections::{BTreeMap, BTreeSet};

use l1w_format::Kind;

use crate::lane::Pass;
use crate::limits::{MAX_REQUEST_ITEMS, SHARDS};
use crate::model::{Batch, Digest, Job, JobId, JobState, Plan, keys};
use crate::{Engine, Error, Result};

/// A payload's kind and digest; for an anchor, its leaf.
pub type Content = (Kind, Digest);

/// Of jobs with equal content, the oldest is last.
pub struct Unpublished(BTreeMap<Content, Vec<(u64, JobId)>>);

impl Unpublished {
    /// Each pass must hold its lane's open batches, and those with unsigned parts.
    pub async fn read(engine: &Engine, passes: &[Pass<'_>]) -> Result<Self> {
        let (mut ids, mut unlanded) = (Vec::new(), BTreeSet::new());
        for pass in passes {
            for batch in pass.lane().batches.iter().filter(|batch| batch.candidates > 0) {
                ids.extend(engine.keep_plan(batch).await?.0.iter().map(|job| job.id));
                unlanded.insert(batch.id);
            }
            // Every lane has a list of its own, and shares those of the shards.
            let shards = if std::ptr::eq(pass, &passes[0]) { 0..SHARDS } else { 0..0 };
            let listed = pass.driver.list_waiting(&Vec::from_iter(shards), usize::MAX).await?;
            ids.extend(listed.iter().flatten().filter_map(|job| Job::id_in(&job.key)));
        }
        ids.sort();
        ids.dedup();

        let mut jobs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ids in ids.chunks(MAX_REQUEST_ITEMS) {
            for job in engine.store.jobs(ids).await?.into_iter().flatten() {
                let is_unlanded = job.claim().is_some_and(|claim| unlanded.contains(&claim.batch));
                if is_unlanded || job.state == JobState::Waiting {
                    let content = (job.kind, job.leaf().map_or(job.digest, Digest));
                    jobs.entry(content).or_default().push((job.order, job.id));
                }
            }
        }
        jobs.values_mut().for_each(|alike| alike.sort_by(|a, b| b.cmp(a)));
        Ok(Self(jobs))
    }

    /// The oldest job with this content that has no match yet.
    pub fn take(&mut self, content: &Content) -> Option<JobId> {
        Some(self.0.get_mut(content)?.pop()?.1)
    }
}

impl Engine {
    /// The batch may have finished in the forgotten time, and then retention deletes its plan, or has done
    /// so. Writing the plan again clears its expiry.
    async fn keep_plan(&self, batch: &Batch) -> Result<Plan> {
        let plan = match self.plan_of(batch).await {
            Err(Error::Corrupt(_)) => {
                Plan::from_claims(batch.candidates, &self.store.jobs_claimed_by(batch.id).await?)
            }
            plan => plan?,
        };
        self.store.put_blobs(vec![(keys::plan(batch.id), plan.to_bytes().into())]).await?;
        Ok(plan)
    }
}

impl Pass<'_> {
    /// Retention takes a payload only once its job is confirmed or cancelled, and the confirmed ones have been
    /// matched by now. If an open batch claimed one of the others, it could never be sealed.
    pub(super) async fn cancel_candidates_without_payload(&self) -> Result<()> {
        let engine = self.driver.engine;
        for batch in self.lane().batches.iter().filter(|batch| batch.sealed().is_none()) {
            let ids = Vec::from_iter(engine.plan_of(batch).await?.0.iter().map(|job| job.id));
            let jobs = engine.store.jobs(&ids).await?.into_iter().flatten();
            let waiting: Vec<_> = jobs.filter(|job| job.state == JobState::Waiting).collect();
            for (job, entry) in waiting.iter().zip(engine.entries(&waiting).await?) {
                if entry.is_err() {
                    engine.store.cancel(job.id).await?;
                }
            }
        }
        Ok(())
    }
}
