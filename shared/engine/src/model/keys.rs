//! Where lanes, batches and their blobs are stored.

use l1w_sender::ContextCandidate;

use super::{BatchId, Digest, LaneId};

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
