//! Deletes, by the store's expiry, the bytes of work that is over. Requests, their items and batches stay:
//! they stop a repeated request, and say where on chain the bytes are.

use std::collections::BTreeSet;

use l1w_sender::Content;

use crate::model::{Batch, BatchId, Fate, Request, RequestId, keys};
use crate::{Engine, Result};

impl Engine {
    pub(crate) async fn expire(&self, keys: Vec<String>) -> Result<()> {
        let Some(retention) = self.retention else { return Ok(()) };
        let at = self.now().saturating_add(retention.as_millis() as u64);
        self.store.expire_blobs(&keys, at).await
    }

    /// Of the batches that have claimed jobs of these requests, those that are final.
    pub(crate) async fn final_batches(
        &self,
        requests: impl Iterator<Item = &Request>,
    ) -> Result<BTreeSet<BatchId>> {
        let claimed_by = requests.flat_map(|request| request.fates.iter().filter_map(Fate::batch));
        let batches = self.batches(BTreeSet::from_iter(claimed_by)).await?;
        Ok(batches.iter().filter(|batch| batch.is_final()).map(|batch| batch.id).collect())
    }

    /// A request's payloads are stored together, so they go once the last of its jobs is over. Whoever ends
    /// a job calls this afterwards, so the last to do so finds them all ended.
    pub(crate) async fn expire_payloads(&self, ids: impl Iterator<Item = RequestId>) -> Result<()> {
        if self.retention.is_none() {
            return Ok(());
        }
        let mut requests = self.requests(ids).await?;
        let landed = self.final_batches(requests.values().map(|it| &**it)).await?;
        let is_over = |fate: &Fate| {
            *fate != Fate::Waiting && fate.batch().is_none_or(|batch| landed.contains(&batch))
        };
        requests.retain(|_, request| request.fates.iter().all(is_over));
        self.expire(requests.values().flat_map(|request| request.payload_keys()).collect()).await?;
        self.change_requests(requests, Request::drop_inline_payload).await.map(drop)
    }

    /// For a batch whose every part is final.
    pub(crate) async fn expire_batch(&self, batch: &Batch) -> Result<()> {
        if self.retention.is_none() {
            return Ok(());
        }
        let roster = self.roster_of(batch).await?;
        let requests = roster.iter().flat_map(|roster| &roster.requests);
        self.expire_payloads(Vec::from_iter(requests.map(|request| request.id)).into_iter())
            .await?;
        // The roster shows the batch as it was sealed, so it names the blobs even if they went as calldata.
        let as_sealed = roster.iter().flat_map(|roster| keys_of_parts(&roster.batch));
        self.expire(Vec::from_iter(BTreeSet::from_iter(keys_of_parts(batch).chain(as_sealed))))
            .await
    }
}

fn keys_of_parts(batch: &Batch) -> impl Iterator<Item = String> {
    let contents = || batch.parts().iter().map(|part| &part.content);
    let frames =
        contents().filter_map(Content::frame).map(|frame| keys::frame(batch.id, frame.digest));
    let blobs = contents().filter_map(Content::blobs).flat_map(|blobs| &blobs.hashes);
    frames.chain(blobs.map(|hash| keys::blob(batch.id, *hash)))
}
