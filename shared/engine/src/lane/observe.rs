//! Reads all that a decision depends on. Observing writes nothing, once the lane has been registered.

use std::time::Duration;

use l1w_records::Stored;
use l1w_sender::limits::MAX_IN_FLIGHT;
use l1w_sender::{Account, ChainView, NonceState, Policy};

use super::stored::{Horizon, lane_row};
use super::{LaneDriver, Pass, Scope};
use crate::Result;
use crate::model::{LaneRecord, NetworkRecord};

/// How long a new lane searches for coins that its key has already.
const SEARCH_PATIENCE: Duration = Duration::from_secs(20);

impl LaneDriver<'_> {
    pub(crate) async fn observe(&self, scope: Scope) -> Result<Pass<'_>> {
        // Before the nodes, which may be down: a table must learn its identity before it is backed up.
        let mut network = self.register_network().await?;
        // The chain before the lanes, so that a nonce in use past the lane's counter is not the lane's own.
        let mut view = self.chain().view(&self.id.sender).await?;
        if view.block_time.is_zero() {
            view.block_time = self.network.block_time;
        }
        let (table, records) =
            futures::try_join!(self.engine.store.identity(), self.engine.lane_records(&self.all))?;
        let looks_restored = network.table != table;
        if !looks_restored && network.first_block.is_none() {
            let hash = self.chain().block_hash(view.finalized).await?;
            network.first_block = hash.map(|hash| (view.finalized, hash));
            self.records().save(&mut network).await?;
        }

        let (own, others): (Vec<_>, Vec<_>) =
            records.into_iter().flatten().partition(|record| record.id == self.id);
        let record = match own.into_iter().next() {
            Some(record) => record,
            None => self.register_lane(&network, looks_restored, &view).await?,
        };
        let horizon = Horizon { mined_nonce: view.mined_nonce, finalized: view.finalized };
        let mut stored = self.engine.read_lane(record, scope, horizon).await?;
        let awaits_receipts = stored.lane.nonces_unproven() >= MAX_IN_FLIGHT
            && stored.lane.record.next_nonce < view.mined_nonce.saturating_add(MAX_IN_FLIGHT);
        if scope == Scope::Unsigned && awaits_receipts {
            // A worker that has outrun the reconciler fetches them itself.
            let record = Stored { version: stored.version, value: stored.lane.record };
            stored = self.engine.read_lane(record, Scope::Due, horizon).await?;
        }
        if looks_restored {
            // After the lane's last read: a recovery may have ended meanwhile, and must not be undone.
            network = self.engine.network_record(self.network).await?;
        }
        self.chain().follow_coins(&stored.lane.record, &mut view).await?;

        let policy = Policy {
            caps: network.caps.unwrap_or(self.network.caps),
            max_wait: self.network.max_wait,
            part_bytes: self.network.part_bytes,
            paused: network.paused,
            restored_table: (network.table != table).then_some(table),
            another_lane_is_halted: others.iter().any(|record| record.halt.is_some()),
            first_block: network.first_block.as_ref().map(|(block, _)| *block),
        };
        Ok(Pass::new(self, scope, stored, policy, view, network.shards_of(&self.all, &self.id)))
    }

    /// The network's record, with this lane on it.
    async fn register_network(&self) -> Result<Stored<NetworkRecord>> {
        let mut network = self.engine.network_record(self.network).await?;
        if !network.lanes.contains(&self.id.sender) {
            let senders = self.all.iter().map(|id| id.sender.clone());
            let unlisted: Vec<_> =
                senders.filter(|sender| !network.lanes.contains(sender)).collect();
            network.lanes.extend(unlisted);
            self.records().save(&mut network).await?;
        }
        Ok(network)
    }

    async fn register_lane(
        &self,
        network: &NetworkRecord,
        is_restored: bool,
        view: &ChainView,
    ) -> Result<Stored<LaneRecord>> {
        let (account, next_nonce) = match self.chain().account_at(network.first_block.clone()) {
            // A lane that is newer than the backup may have published from its very first nonce.
            account if is_restored => (account, 0),
            Account::Nonces(_) => {
                let (first_nonce, clear_block) = (view.mined_nonce, view.finalized);
                let nonces = NonceState { first_nonce, clear_block, ..NonceState::default() };
                (Account::Nonces(nonces), first_nonce)
            }
            Account::Coins(_) => {
                let (coins, is_complete) =
                    self.chain().search_coins(&self.id.sender, SEARCH_PATIENCE).await?;
                if !is_complete {
                    tracing::warn!(lane = %self.id, "older coins were not searched for; run `l1w lane rescan` if it has any");
                }
                (Account::Coins(coins), 0)
            }
        };
        let record = LaneRecord::new(self.id.clone(), account, next_nonce);
        // If someone else was first, their record stands.
        self.records().write(vec![lane_row(&record, 0)?]).await?;
        self.engine.require_lane(&self.id).await
    }
}
