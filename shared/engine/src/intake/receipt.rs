//! What became of one job: its receipt, and when each step happened.

use l1w_format::anchor::{self, Node, Sibling};
use l1w_format::receipt::{BY_PAYLOADS, BY_ROOT, BlobProof, Proof, Receipt, Transaction};
use l1w_format::{Place, blobs};

use crate::model::{
    Batch, Digest, Job, JobId, JobState, Members, Millis, Moments, NetworkRecord, Tenant, keys,
};
use crate::{Engine, Error, Result};

impl Engine {
    pub(crate) async fn leaves(&self, root: Digest) -> Result<Option<Vec<Node>>> {
        let blob = self.store.blobs(&[keys::leaves(root)]).await?.pop().flatten();
        Ok(blob.map(|bytes| bytes.as_chunks().0.into()))
    }

    pub(super) async fn job_of(&self, tenant: &Tenant, id: JobId) -> Result<Option<Job>> {
        Ok(self.jobs(&[id]).await?.pop().flatten().filter(|job| job.request.tenant == *tenant))
    }

    async fn job_and_batch(
        &self,
        tenant: &Tenant,
        id: JobId,
    ) -> Result<Option<(Job, Option<Batch>)>> {
        let Some(job) = self.job_of(tenant, id).await? else { return Ok(None) };
        let batch = match job.state() {
            JobState::Claimed(claim) => Some(claim.batch),
            JobState::Confirmed(confirmation) => confirmation.origin.batch,
            _ => None,
        };
        let found = self.batches(batch).await?.pop();
        Ok(Some((job, found.map(|batch| batch.value))))
    }

    /// When the job's batch was opened, and what came after.
    pub async fn moments(&self, tenant: &Tenant, id: JobId) -> Result<Option<(Millis, Moments)>> {
        let batch = self.job_and_batch(tenant, id).await?.and_then(|(_, batch)| batch);
        Ok(batch.map(|batch| (batch.opened_at, batch.moments)))
    }

    /// None unless the job is the tenant's, and CONFIRMED.
    pub async fn receipt(&self, tenant: &Tenant, id: JobId) -> Result<Option<Receipt>> {
        let Some((job, batch)) = self.job_and_batch(tenant, id).await? else { return Ok(None) };
        let confirmation = match job.state() {
            JobState::Confirmed(confirmation) => Some(confirmation),
            JobState::Claimed(claim) => batch
                .as_ref()
                .and_then(|batch| Members::of(batch)?.confirmation(claim, job.item.size)),
            _ => None,
        };
        let Some(confirmation) = confirmation else { return Ok(None) };
        let network = self
            .records()
            .require::<NetworkRecord>(&NetworkRecord::key_of(&job.request.network))
            .await?;
        let origin = confirmation.origin;
        let transaction = |(hash, Place { block, position }): (crate::model::Hash, _)| {
            Transaction { hash: hash.0, block, position }
        };
        let (index, Digest(sha256)) = (confirmation.index, job.item.digest);
        let mut receipt = Receipt {
            version: BY_PAYLOADS,
            chain_id: network.chain_id,
            sender: origin.sender.0,
            transactions: confirmation
                .tx_hashes
                .into_iter()
                .zip(origin.places)
                .map(transaction)
                .collect(),
            index,
            sha256,
            anchor: None,
            blob: None,
        };
        let sealed = batch.as_ref().and_then(Batch::sealed);
        if let Some((Digest(salt), leaf)) = job.item.salt.zip(job.item.leaf()) {
            receipt.anchor = Some(Proof { salt, path: self.path(&job, leaf, origin.root).await? });
            if sealed.and_then(|it| it.anchors).is_some_and(|anchors| anchors.is_in_the_clear) {
                receipt.version = BY_ROOT;
                receipt.transactions.truncate(1);
            }
        } else if let Some(blobs) = sealed.and_then(|it| it.parts.first()?.content.blobs()) {
            let kind = job.item.kind;
            let path = self.path(&job, blobs::leaf(kind, index, &sha256), Some(blobs.root)).await?;
            (receipt.version, receipt.blob) = (BY_ROOT, Some(BlobProof { kind, path }));
        }
        Ok(Some(receipt))
    }

    async fn path(&self, job: &Job, leaf: Node, root: Option<Digest>) -> Result<Vec<Sibling>> {
        let damaged =
            || Error::Corrupt(format!("the leaves of job {} are missing or damaged", job.id));
        let root = root.ok_or_else(damaged)?;
        let leaves = self.leaves(root).await?.ok_or_else(damaged)?;
        let found = leaves
            .iter()
            .position(|other| *other == leaf)
            .and_then(|place| anchor::root_and_path(&leaves, place));
        let (_, path) = found.filter(|(found, _)| *found == root.0).ok_or_else(damaged)?;
        Ok(path)
    }
}
