use l1w_records::{Listing, Record};
use serde::{Deserialize, Serialize};

use super::{Address, Hash, LaneId};
use crate::limits::SHARDS;
use crate::{Caps, Network};

/// What a network's name is pinned to, and what its operator has set since deploying.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkRecord {
    pub name: String,
    pub chain_id: u64,
    /// The identity of the table that it lives in. A restored table has another.
    pub table: String,
    pub paused: bool,
    /// Overrides the settings.
    pub caps: Option<Caps>,
    /// Every lane that it has had, so that one removed with work unfinished is noticed.
    pub lanes: Vec<Address>,
    /// Lanes that take no new jobs.
    pub draining: Vec<Address>,
    /// The blobs that hold a recovery's matches, between deciding and applying them.
    pub matches: Option<Vec<String>>,
    /// The blobs that, joined, say how far a recovery has read the lanes' histories.
    pub recovery: Option<Vec<String>>,
    /// A final block from about when it was first used, before which no later lane has published.
    pub first_block: Option<(u64, Hash)>,
}

impl NetworkRecord {
    pub(crate) const LIST: &str = "networks";

    pub fn key_of(name: &str) -> String {
        format!("network#{name}")
    }

    pub(crate) fn new(network: &Network, table: String) -> Self {
        Self {
            name: network.name.clone(),
            chain_id: network.chain_id,
            table,
            paused: false,
            caps: None,
            lanes: Vec::new(),
            draining: Vec::new(),
            matches: None,
            recovery: None,
            first_block: None,
        }
    }

    /// The lane that takes a shard's jobs. Claims are safe even while callers disagree on it.
    pub(crate) fn owner<'a>(&self, lanes: &'a [LaneId], shard: usize) -> Option<&'a LaneId> {
        let open: Vec<_> = lanes.iter().filter(|id| !self.draining.contains(&id.sender)).collect();
        open.get(shard.checked_rem(open.len())?).copied()
    }

    pub(crate) fn shards_of(&self, lanes: &[LaneId], lane: &LaneId) -> Vec<usize> {
        (0..SHARDS).filter(|shard| self.owner(lanes, *shard) == Some(lane)).collect()
    }
}

impl Record for NetworkRecord {
    fn key(&self) -> String {
        Self::key_of(&self.name)
    }

    fn listing(&self) -> Option<Listing> {
        Some(Listing { list: Self::LIST.into(), order: self.chain_id, summary: self.name.clone() })
    }
}
