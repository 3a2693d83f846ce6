//! What a lane knows before it acts.

use std::sync::Arc;
use std::time::Duration;

use super::LaneRun;
use crate::limits::MIN_PART_BYTES;
use crate::model::{Cargo, LaneRecord, Millis, Stored, Wei};
use crate::ports::{Chain, Outlook};
use crate::rules::Allowance;
use crate::{Caps, Error, Result};

/// How many blocks an unknown transaction in the pool gets before the lane competes with it.
const STRANGER_PATIENCE_BLOCKS: u64 = 10;
/// How long a lane keeps to smaller parts after nodes refused one.
const SHRUNK_FOR: Millis = 86_400_000;

/// How long a new lane searches for coins that its key has already.
const SEARCH_PATIENCE: Duration = Duration::from_secs(20);

const RESCAN_PATIENCE: Duration = Duration::from_secs(1_800);

/// Why a lane takes no new nonce for jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// The chain may hold jobs that the table shows as unpublished.
    NeedsRecovery,
    Paused,
    /// The key has a transaction that the table does not know, and that is not yet judged.
    Stranger,
}

pub struct Facts {
    pub outlook: Outlook,
    pub lane: Stored<LaneRecord>,
    pub caps: Caps,
    pub shards: Vec<usize>,
    pub gate: Option<Gate>,
    /// The lowest nonce of the lane's own that was not yet seen in a block when the lane was last watched.
    pub lowest_unmined: Option<u64>,
    pub now: Millis,
    chain: Arc<dyn Chain>,
}

impl Facts {
    pub fn in_flight(&self) -> u64 {
        self.lane.next_nonce.saturating_sub(self.outlook.mined_nonce)
    }

    /// Whether coins are held, of which most will come back.
    pub fn awaits_change(&self) -> bool {
        !self.lane.purse.holds.is_empty()
    }

    pub fn needs_recovery(&self) -> bool {
        self.gate == Some(Gate::NeedsRecovery)
    }

    /// Restored, and recovery has not begun. The lane must take no nonce, since recovery looks for
    /// forgotten frames only from the lane's next one on.
    pub fn awaits_recovery(&self) -> bool {
        self.needs_recovery() && self.lane.halt.is_none()
    }

    /// What is left for the one transaction that holds up all the lane's others.
    pub fn budget_to_unblock(&self) -> Wei {
        self.lane.ledger.left(self.caps.daily_budget, self.now)
    }

    pub fn allowance(&self) -> Allowance {
        Allowance {
            budget: self.lane.ledger.left_for_new_work(self.caps.daily_budget, self.now),
            funds: self.chain.funds(&self.lane, &self.outlook),
        }
    }

    pub fn part_bytes(&self, setting: usize) -> usize {
        let shrunk = self.lane.shrunk.filter(|(_, at)| self.now < at + SHRUNK_FOR);
        shrunk.map_or(setting, |(bytes, _)| bytes.max(MIN_PART_BYTES).min(setting))
    }

    pub fn admits(&self, cargo: &Cargo) -> bool {
        match (self.gate, cargo) {
            _ if self.outlook.mined_nonce > self.lane.next_nonce => false,
            (_, Cargo::Empty) => true,
            // A write since the gate was judged may have brought a halt.
            _ if self.lane.halt.is_some() => false,
            (None, _) | (Some(Gate::Paused), Cargo::Transfer { .. }) => true,
            (Some(_), _) => false,
        }
    }

    /// Whether the pool holds a transaction on `nonce` that may yet be mined unaided.
    pub fn awaits_stranger_on(&self, nonce: u64) -> bool {
        self.lane.stranger.is_some_and(|(seen, since)| {
            seen == nonce && self.outlook.head < since + STRANGER_PATIENCE_BLOCKS
        })
    }
}

impl LaneRun<'_> {
    pub async fn facts(&self) -> Result<Facts> {
        // Before the nodes, which may be down: a table must learn its identity before it is backed up.
        let mut network = self.engine.network_record(self.network).await?;
        if !network.lanes.contains(&self.id.sender) {
            let unlisted = self
                .all
                .iter()
                .map(|id| &id.sender)
                .filter(|sender| !network.lanes.contains(sender));
            let unlisted: Vec<_> = unlisted.cloned().collect();
            network.lanes.extend(unlisted);
            self.records().save(&mut network).await?;
        }
        // The chain before the lanes, so that a nonce in use past the lane's counter is not ours.
        let mut outlook = self.chain().outlook(&self.id.sender).await?;
        let keys: Vec<_> = self.all.iter().map(LaneRecord::key_of).collect();
        let (table, lanes) = futures::try_join!(
            self.engine.store.identity(),
            self.records().get_all::<LaneRecord>(&keys)
        )?;
        let restored = network.table != table;
        if !restored && network.first_block.is_none() {
            network.first_block = self
                .chain()
                .block_hash(outlook.finalized)
                .await?
                .map(|hash| (outlook.finalized, hash));
            self.records().save(&mut network).await?;
        }
        let halted = lanes.iter().flatten().any(|lane| lane.halt.is_some());

        let mut lane = match lanes.into_iter().flatten().find(|lane| lane.id == self.id) {
            Some(lane) => lane,
            // A lane that is newer than the backup may have published from its very first nonce.
            None if restored => {
                let mut lane = LaneRecord::new(self.id.clone(), 0, 0);
                lane.purse.block = network.first_block.clone();
                self.records().get_or_create(lane).await?
            }
            None => {
                let mut lane =
                    LaneRecord::new(self.id.clone(), outlook.mined_nonce, outlook.finalized);
                let is_complete;
                (lane.purse, is_complete) =
                    self.chain().search(&self.id.sender, SEARCH_PATIENCE).await?;
                if !is_complete {
                    tracing::warn!(lane = %self.id, "older coins were not searched for; run `l1w lane rescan` if it has any");
                }
                self.records().get_or_create(lane).await?
            }
        };
        let before = lane.value.clone();
        self.chain().follow(&mut lane, &mut outlook).await?;
        if lane.halt.is_none() && !lane.purse.unknown_frames.is_empty() {
            tracing::error!(lane = %self.id, "unknown frame: run `l1w lane recover`");
            lane.halt();
        }
        if !restored && lane.halt.is_none() {
            let first_block = network.first_block.as_ref().map(|(block, _)| *block);
            self.look_for_foreign_transactions(&mut lane, &outlook, first_block).await?;
        }
        if lane.value != before {
            self.records().save_first(&mut lane).await?;
        }

        let mut facts = Facts {
            caps: network.caps.unwrap_or(self.network.caps),
            shards: network.shards_of(&self.all, &self.id),
            gate: None,
            lowest_unmined: None,
            now: self.engine.host.now(),
            chain: self.network.chain.clone(),
            outlook,
            lane,
        };
        facts.gate = if restored || halted || facts.lane.halt.is_some() {
            Some(Gate::NeedsRecovery)
        } else if network.paused {
            Some(Gate::Paused)
        } else {
            let unaudited = outlook.mined_nonce > facts.lane.next_nonce;
            (unaudited || facts.awaits_stranger_on(facts.lane.next_nonce)).then_some(Gate::Stranger)
        };
        Ok(facts)
    }

    /// Adds the coins that the key has and the lane does not know, and says what they are worth.
    pub async fn rescan(&self, facts: &mut Facts) -> Result<Wei> {
        let (found, true) = self.chain().search(&self.id.sender, RESCAN_PATIENCE).await? else {
            return Err(Error::Refused("the node does not allow a search for coins (`scantxoutset`); list first one that does".into()));
        };
        while facts.lane.purse.block.as_ref().map(|block| block.0)
            < found.block.as_ref().map(|block| block.0)
        {
            let before = std::mem::replace(facts, self.facts().await?).lane.value.purse.block;
            if facts.lane.purse.block == before {
                return Err(Error::Overtaken);
            }
        }
        let before = facts.lane.purse.clone();
        let added = self.chain().adopt(&mut facts.lane.purse, &found).await?;
        if facts.lane.purse != before {
            self.records().save_first(&mut facts.lane).await?;
        }
        Ok(added)
    }
}
