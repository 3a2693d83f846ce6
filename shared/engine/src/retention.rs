//! Deletes, by the store's expiry, the bytes of work that is over. Jobs and batches stay: they stop
//! a repeated request, and say where on chain the bytes are.

use std::collections::BTreeSet;

use crate::limits::MAX_INLINE_BYTES;
use crate::model::{Batch, Candidate, Job, JobId, Members, Plan, keys};
use crate::{Engine, Result};

impl Engine {
    pub(crate) async fn expire(&self, keys: Vec<String>) -> Result<()> {
        let Some(retention) = self.retention else { return Ok(()) };
        let at = self.now().saturating_add(retention.as_millis() as u64);
        self.store.expire_blobs(&keys, at).await
    }

    /// For jobs that are confirmed or cancelled.
    pub(crate) async fn expire_payloads(&self, ids: &[JobId]) -> Result<()> {
        if self.retention.is_none() {
            return Ok(());
        }
        self.expire(
            self.store.jobs(ids).await?.iter().flatten().filter_map(Job::blob_key).collect(),
        )
        .await
    }

    /// For a batch whose every part is final.
    pub(crate) async fn expire_batch(
        &self,
        batch: &Batch,
        members: Members<'_>,
        plan: &Plan,
    ) -> Result<()> {
        let stored_apart = |(slot, job): &(usize, &Candidate)| {
            members.include(*slot) && job.size > MAX_INLINE_BYTES
        };
        let ids: Vec<_> =
            plan.0.iter().enumerate().filter(stored_apart).map(|(_, job)| job.id).collect();
        self.expire_payloads(&ids).await?;
        let frames = batch.parts().iter().filter_map(|part| part.content.frame());
        let frames: BTreeSet<_> = frames.map(|frame| keys::frame(batch.id, frame.digest)).collect();
        self.expire(frames.into_iter().collect()).await
    }
}
