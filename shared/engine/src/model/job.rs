use bytes::Bytes;
use l1w_format::anchor::{self, Node};
use l1w_format::{Entry, Kind, Mode, Place};
use serde::{Deserialize, Serialize};

use super::{Address, BatchId, Cost, Digest, Hash, JobId, Millis, Source, Tenant};
use crate::Network;
use crate::limits::{MAX_INLINE_BYTES, MAX_REQUEST_ITEMS};

/// One payload for one network.
#[derive(Clone)]
pub struct Job {
    pub id: JobId,
    pub tenant: Tenant,
    pub source: Option<Source>,
    pub network: String,
    pub kind: Kind,
    /// An anchor counts as one byte, since it adds nothing to its batch.
    pub size: usize,
    pub digest: Digest,
    /// Only an anchor has one.
    pub salt: Option<[u8; 32]>,
    /// When it was accepted and its place in the request. Batches keep this order, since
    /// neighbours tend to be alike and so compress well.
    pub order: u64,
    /// Which of the network's lanes is woken for it.
    pub lane: usize,
    /// The one lane that may publish it, if not just any.
    pub pin: Option<Address>,
    /// A small payload, until the job is confirmed or cancelled.
    pub inline: Option<Bytes>,
    pub state: JobState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    Waiting,
    Claimed(Claim),
    Cancelled,
    Confirmed(Confirmation),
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
    /// None for a job that recovery found on chain.
    pub batch: Option<BatchId>,
}

const ORDERS_PER_MICROSECOND: u64 = MAX_REQUEST_ITEMS as u64;

impl Job {
    pub fn new(id: JobId, tenant: &Tenant, network: &Network, entry: &Entry, order: u64) -> Self {
        Self {
            id,
            tenant: tenant.clone(),
            source: None,
            network: network.name.clone(),
            kind: entry.kind,
            size: entry.data.len(),
            digest: Digest::of(&entry.data),
            salt: None,
            order,
            lane: id.shard() % network.lanes.len().max(1),
            pin: None,
            inline: (entry.data.len() <= MAX_INLINE_BYTES).then(|| entry.data.clone()),
            state: JobState::Waiting,
        }
    }

    /// For a job that was made of the SHA-256 of its data.
    pub(crate) fn make_anchor(&mut self, salt: [u8; 32]) {
        let digest = self
            .inline
            .as_deref()
            .and_then(|digest| digest.try_into().ok())
            .map_or(self.digest, Digest);
        (self.size, self.digest, self.salt, self.inline) = (1, digest, Some(salt), None);
    }

    pub(crate) fn claim(&self) -> Option<Claim> {
        match self.state {
            JobState::Claimed(claim) => Some(claim),
            JobState::Waiting | JobState::Cancelled | JobState::Confirmed(_) => None,
        }
    }

    pub fn leaf(&self) -> Option<Node> {
        self.salt.map(|salt| anchor::leaf(&salt, &self.digest.0))
    }

    pub fn mode(&self) -> Mode {
        if self.salt.is_some() { Mode::Anchor } else { Mode::Embed }
    }

    pub(crate) fn order_at(millis: Millis) -> u64 {
        millis.saturating_mul(1_000 * ORDERS_PER_MICROSECOND)
    }

    pub fn order_of(accepted_micros: u64, position: usize) -> u64 {
        accepted_micros * ORDERS_PER_MICROSECOND + position as u64
    }

    pub fn accepted_at(order: u64) -> Millis {
        order / ORDERS_PER_MICROSECOND / 1_000
    }

    /// The index partition that shows the unclaimed jobs of a shard, or those pinned to a lane.
    pub fn waiting_list(network: &str, shard_or_lane: impl std::fmt::Display) -> String {
        format!("waiting#{network}#{shard_or_lane}")
    }

    pub fn list(&self) -> String {
        match &self.pin {
            Some(lane) => Self::waiting_list(&self.network, lane),
            None => Self::waiting_list(&self.network, self.id.shard()),
        }
    }

    pub fn key_of(id: JobId) -> String {
        format!("job#{id}")
    }

    pub fn id_in(key: &str) -> Option<JobId> {
        key.strip_prefix("job#")?.parse().ok().map(JobId)
    }

    /// Where the payload is, if it is too large to sit in the job.
    pub fn blob_key(&self) -> Option<String> {
        (self.size > MAX_INLINE_BYTES).then(|| format!("payload#{}#{}", self.id, self.digest))
    }

    /// Equal keys of two sources are a coincidence, not a repeat.
    pub(crate) fn has_other_source(&self, other: &Self) -> bool {
        self.source.zip(other.source).is_some_and(|(ours, theirs)| ours != theirs)
    }

    pub(crate) fn same_content(&self, other: &Self) -> bool {
        (&self.network, self.kind, self.digest) == (&other.network, other.kind, other.digest)
    }
}
