//! Where requests, lanes, batches and their blobs are stored.

use l1w_sender::ContextCandidate;

use uuid::Uuid;

use super::{BatchId, Digest, Hash, LaneId, RequestId};

/// For a request, or an idempotency key.
pub fn job(id: Uuid) -> String {
    format!("job#{id}")
}

pub fn request_in(key: &str) -> Option<RequestId> {
    key.strip_prefix("job#")?.parse().ok().map(RequestId)
}

/// The index partition that shows the requests with unclaimed jobs of a shard, or those pinned to a lane.
pub fn waiting(network: &str, shard_or_lane: impl std::fmt::Display) -> String {
    format!("waiting#{network}#{shard_or_lane}")
}

pub fn items(request: RequestId, page: usize) -> String {
    format!("items#{request}#{page}")
}

/// `which` is the digest of a lone payload, or the number of a piece of many.
pub fn payload(request: RequestId, which: impl std::fmt::Display) -> String {
    format!("payload#{request}#{which}")
}

/// `seal` is a sealed batch's `stream_id`.
pub fn roster(seal: Uuid) -> String {
    format!("roster#{seal}")
}

pub fn signed(transaction: &Hash) -> String {
    format!("signed#{transaction}")
}

pub fn cancel_count(network: &str) -> String {
    format!("cancels#{network}")
}

pub fn cancel(network: &str, number: u64) -> String {
    format!("cancel#{network}#{number}")
}

pub fn lane(lane: &LaneId) -> String {
    format!("lane#{lane}")
}

pub fn batch(batch: BatchId) -> String {
    format!("batch#{batch}")
}

pub fn batch_in(key: &str) -> Option<BatchId> {
    key.strip_prefix("batch#")?.parse().ok().map(BatchId)
}

/// The index partition that shows a lane's batches until they are done.
pub fn unfinished_batches(lane: &LaneId) -> String {
    format!("active#{lane}")
}

pub fn done_batches(lane: &LaneId) -> String {
    format!("done#{lane}")
}

pub fn plan(batch: BatchId) -> String {
    format!("plan#{batch}")
}

pub fn frame(batch: BatchId, digest: Digest) -> String {
    format!("frame#{batch}#{digest}")
}

pub fn context(batch: BatchId, candidate: &ContextCandidate) -> String {
    format!("context#{batch}#{}", candidate.digest)
}

pub fn leaves(root: Digest) -> String {
    format!("leaves#{root}")
}

pub fn blob(batch: BatchId, versioned_hash: Digest) -> String {
    format!("blob#{batch}#{versioned_hash}")
}

/// Any batch that has the blob will do, so a later one may write over this.
pub fn batch_of_blob(versioned_hash: Digest) -> String {
    format!("blob#{versioned_hash}")
}
