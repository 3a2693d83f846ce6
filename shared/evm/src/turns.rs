//! The chain takes one transaction a nonce, so a lane has no coins to keep track of.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use l1w_engine::limits::MAX_IN_FLIGHT;
use l1w_engine::model::{self, LaneRecord, Live, Purse, Stake, Wei};
use l1w_engine::ports::{Call, Gaps, NoncesUsed, Outlook, SentTx, Settlement, Turns};
use l1w_engine::{Error, Result};

use crate::history::History;
use crate::types::{Block, Transaction, from_address};
use crate::{EvmChain, settle};

#[async_trait]
impl Turns for EvmChain {
    async fn search(&self, _: &model::Address, _: Duration) -> Result<(Purse, bool)> {
        Ok((Purse::default(), true))
    }

    async fn adopt(&self, _: &mut Purse, _: &Purse) -> Result<Wei> {
        Ok(0)
    }

    async fn follow(&self, lane: &mut LaneRecord, outlook: &mut Outlook) -> Result<()> {
        // A count that is too low is corrected by what final blocks have shown.
        outlook.mined_nonce = outlook.mined_nonce.max(lane.final_nonce);
        outlook.pending_nonce = outlook.pending_nonce.max(lane.final_nonce);
        Ok(())
    }

    fn funds(&self, lane: &LaneRecord, outlook: &Outlook) -> Wei {
        // The balance has yet to pay for what is unmined, which the reservations bound.
        let owed = if lane.next_nonce > outlook.mined_nonce { lane.ledger.reserved } else { 0 };
        outlook.balance.saturating_sub(owed)
    }

    async fn stake(&self, _: &LaneRecord, _: &Outlook, _: &Call, _: Wei) -> Result<Stake> {
        Ok(Stake::default())
    }

    fn fence(&self, lane: &LaneRecord, outlook: &Outlook, unknown: &[SentTx]) -> u64 {
        // No lane signs further than this past the nonces that it has seen mined.
        let (fence, fenced_at) =
            lane.halt.as_ref().map_or((None, None), |halt| (halt.fence, halt.fenced_at));
        let is_forgotten =
            |tx: &&SentTx| Some(tx.place.block) <= fenced_at || tx.frame(&lane.id.sender).is_some();
        let after_last = unknown.iter().rfind(is_forgotten).map_or(0, |tx| tx.nonce + 1);
        fence.unwrap_or(outlook.mined_nonce + MAX_IN_FLIGHT).max(after_last + MAX_IN_FLIGHT)
    }

    async fn unknown_transactions(&self, lane: &LaneRecord, up_to: u64) -> Result<Vec<SentTx>> {
        let Some(halt) = &lane.halt else { return Ok(Vec::new()) };
        let sender = from_address(&lane.id.sender)?;
        let lowest = halt.lost_nonces.iter().copied().fold(halt.from_nonce, u64::min);
        let used = &(lowest..if lane.is_all_final() { lane.next_nonce } else { lowest });
        let read = |node| async move {
            let history = History::open(node, sender, halt.after_block + 1..=up_to, Gaps::Fail);
            let (mut history, mut sent) = (history.await?.expecting(used.clone()), Vec::new());
            while !history.is_done() {
                sent.extend(history.step(node).await?);
            }
            Ok(sent)
        };
        let mut sent = self.nodes.on_any(read).await?;
        if !used.is_empty() && sent.last().is_none_or(|last| last.nonce + 1 < used.end) {
            // `up_to` came from a node that is behind the one that showed them final.
            return Err(Error::Overtaken);
        }
        sent.retain(|tx| tx.nonce >= halt.from_nonce || halt.lost_nonces.contains(&tx.nonce));
        Ok(sent)
    }

    async fn nonces_used(
        &self,
        sender: &model::Address,
        blocks: RangeInclusive<u64>,
    ) -> Result<NoncesUsed> {
        let sender = from_address(sender)?;
        let note = move |mut used: NoncesUsed, block: Block<Transaction>| async move {
            used.authorized.extend(block.authorized_nonces(sender));
            let own = block.into_placed().filter(|(_, tx)| tx.from == sender);
            used.sent.extend(own.map(|(place, tx)| tx.into_sent(place)));
            Ok(used)
        };
        self.nodes
            .on_any(|node| node.blocks(blocks.clone()).try_fold(NoncesUsed::default(), note))
            .await
    }

    async fn settle(&self, lane: &LaneRecord, part: &Live) -> Result<Settlement> {
        let sender = from_address(&lane.id.sender)?;
        let (settlement, block) =
            self.nodes.on_any(|node| settle::settle(node, sender, part)).await?;
        if let Some((number, hash)) = block.filter(|_| self.nodes.has_several()) {
            let hashes = self.nodes.on_each(|node| node.block_hash(number)).await;
            if hashes.into_iter().flatten().any(|other| other != hash) {
                tracing::warn!(block = number, "the nodes disagree on a finalized block");
                return Ok(Settlement::Undecided {
                    search: part.search.clone(),
                    mined: part.mined.clone(),
                });
            }
        }
        Ok(settlement)
    }
}
