//! Exactly once, by coins. The lane reads every final block, and so knows its coins and what became of
//! those that each part spends.

use std::time::Duration;

use futures::future::try_join_all;
use l1w_chain::{Address, Hash, SentTx};
use l1w_engine::ports::{Chain, HistoryCursor};
use l1w_engine::{Error, Result};
use l1w_rpc::{NodeError, NodeResult, TransportError};
use l1w_sender::{ChainView, Coin, CoinLock, LaneRecord, SendState, Settlement, UtxoSet};

use crate::BitcoinChain;
use crate::blocks::{Involved, MATURITY, Owner};
use crate::node::{Node, Unspent, inconsistent};
use crate::spend::{Commit, outpoint};

/// How much one step reads; the next goes on from there.
const FOLLOWED_BYTES: usize = 16 << 20;
const FOLLOWED_BLOCKS: u64 = 500;
const FOLLOWED_FOR: Duration = Duration::from_secs(15);
const FRAMES_AT_ONCE: usize = 8;

impl BitcoinChain {
    /// All on one node, whose blocks must link to the block that the coins are as of.
    async fn advance(
        &self,
        node: &Node,
        owner: &Owner<'_>,
        mut utxos: UtxoSet,
    ) -> NodeResult<UtxoSet> {
        let first = utxos.block.as_ref().map_or(0, |(height, _)| height + 1);
        let last = self.finalized_at(node.head().await?).min(first + FOLLOWED_BLOCKS);
        let (mut bytes, started) = (0, tokio::time::Instant::now());
        for height in first..=last {
            let seen = self.blocks.read(node, owner, height).await?;
            if utxos.block.as_ref().is_some_and(|(_, hash)| hash.0 != seen.parent.to_string()) {
                return Err(inconsistent(format!(
                    "its block {height} does not follow one that was final"
                )));
            }
            seen.involved.iter().for_each(|tx| utxos.note(&tx.as_final_spend(owner.0)));
            utxos.block = Some((height, Hash(seen.hash.to_string())));
            bytes += seen.bytes;
            if bytes > FOLLOWED_BYTES || started.elapsed() > FOLLOWED_FOR {
                break;
            }
        }
        // A reorganisation meanwhile may have left these blocks, or their depth, behind.
        let reached = utxos.block.as_ref().filter(|(height, _)| *height >= first);
        if let Some((height, hash)) = reached {
            let is_deep = self.finalized_at(node.head().await?) >= *height;
            if !is_deep
                || node.block_hash(*height).await?.is_none_or(|now| now.to_string() != hash.0)
            {
                return Err(inconsistent("its chain changed while it was read"));
            }
        }
        Ok(utxos)
    }

    /// Whether a block spends the locked coins, other than by their commit transaction.
    async fn is_spent(&self, lock: &CoinLock) -> Result<bool> {
        let unspent = async |ids: Vec<&String>| {
            let coins = &ids.into_iter().map(|id| outpoint(id)).collect::<Result<Vec<_>>>()?;
            let ask = |node| {
                try_join_all(coins.iter().map(move |coin| Node::is_unspent(node, *coin, false)))
            };
            Result::<_>::Ok(self.nodes.on_any(ask).await?.into_iter().all(|unspent| unspent))
        };
        Ok(match &lock.commit {
            _ if lock.decided_by.is_some() => true,
            _ if unspent(lock.coins.iter().collect()).await? => false,
            Some((_, change)) => !unspent(vec![change]).await?,
            None => true,
        })
    }

    pub(crate) async fn search(
        &self,
        sender: &Address,
        patience: Duration,
    ) -> Result<(UtxoSet, bool)> {
        let _alone = self.searching.lock().await;
        let search = |node| async move {
            let last = self.finalized_at(Node::head(node).await?);
            let hash = node
                .block_hash(last)
                .await?
                .ok_or_else(|| inconsistent("it lacks a final block"))?;
            let found = match node.scan(sender, patience).await {
                // Another caller's search ends soon.
                Err(NodeError::Refused { message, .. }) if message.contains("in progress") => {
                    return Err(inconsistent("it is busy with another search"));
                }
                Err(
                    NodeError::Refused { .. }
                    | NodeError::Transport(TransportError::TimedOut | TransportError::Status(403)),
                ) => None,
                found => Some(found?),
            };
            let is_complete = found.is_some();
            let coin = |Unspent { txid, vout, amount, height, coinbase }| Coin {
                id: format!("{txid}:{vout}"),
                value: amount.satoshis(),
                from_block: height + if coinbase { MATURITY } else { 0 },
            };
            let mut utxos =
                UtxoSet { block: Some((last, Hash(hash.to_string()))), ..UtxoSet::default() };
            utxos.add(found.into_iter().flatten().filter(|coin| coin.height <= last).map(coin));
            Ok((utxos, is_complete))
        };
        Ok(self.nodes.on_any(search).await?)
    }

    pub(crate) async fn follow(
        &self,
        lane: &LaneRecord,
        stored: &UtxoSet,
        view: &mut ChainView,
    ) -> Result<()> {
        let mut utxos = stored.clone();
        if stored.height() < Some(view.finalized) {
            let owner = Owner::new(&lane.id.sender)?;
            let advanced =
                self.nodes.on_any(|node| self.advance(node, &owner, stored.clone())).await?;
            if self.all_agree_on(&advanced).await {
                utxos = advanced;
            }
        }
        view.balance = utxos.balance(view.head);
        view.mined_nonce = lane.next_nonce;
        for lock in &utxos.locks {
            if !self.is_spent(lock).await? {
                view.mined_nonce = lock.nonce;
                break;
            }
        }
        // As if pools held nothing, so that what is unmined is sent again each time.
        view.pending_nonce = view.mined_nonce;
        view.coins = Some((stored.clone(), utxos));
        Ok(())
    }

    async fn all_agree_on(&self, utxos: &UtxoSet) -> bool {
        let Some((height, hash)) = utxos.block.as_ref().filter(|_| self.nodes.has_several()) else {
            return true;
        };
        let others = self.nodes.on_each(|node| node.block_hash(*height)).await;
        let agree = others.into_iter().flatten().all(|other| other.to_string() == hash.0);
        if !agree {
            tracing::warn!(block = height, "the nodes disagree on a final block");
        }
        agree
    }

    pub(crate) async fn unknown_frames(
        &self,
        sender: &Address,
        utxos: &UtxoSet,
        after: Option<HistoryCursor>,
    ) -> Result<(Vec<SentTx>, bool)> {
        let (owner, mut frames) = (Owner::new(sender)?, Vec::new());
        let after = after.map(|cursor| cursor.place);
        let mut unread = utxos.unknown_frames.iter().filter(|place| Some(**place) > after);
        for place in unread.by_ref().take(FRAMES_AT_ONCE) {
            let seen =
                self.nodes.on_any(|node| self.blocks.read(node, &owner, place.block)).await?;
            let missing =
                || Error::Nodes(format!("block {} lacks a frame that it had", place.block));
            frames.push(seen.at(*place).and_then(Involved::sent).ok_or_else(missing)?);
        }
        Ok((frames, unread.next().is_none()))
    }

    /// A restore may have left the lane's coins past the block that decided a part, and the part unsettled.
    /// Then the blocks since it was signed are read again.
    async fn lock_of(
        &self,
        owner: &Owner<'_>,
        utxos: &UtxoSet,
        part: &SendState,
    ) -> Result<Option<CoinLock>> {
        let Some(mut lock) = utxos.lock_of(part.nonce).cloned() else { return Ok(None) };
        let has_no_coin = || !utxos.coins.iter().any(|coin| lock.names(&coin.id));
        let has_all_coins =
            lock.coins.iter().all(|id| utxos.coins.iter().any(|coin| coin.id == *id));
        if lock.decided_by.is_none() && (has_no_coin() || !(has_all_coins || lock.commit_is_final))
        {
            for height in part.tracking.clear_block + 1..=utxos.height().unwrap_or(0) {
                let seen = self.nodes.on_any(|node| self.blocks.read(node, owner, height)).await?;
                if seen.involved.iter().any(|tx| lock.note(&tx.as_final_spend(owner.0))) {
                    break;
                }
            }
        }
        Ok(Some(lock))
    }

    pub(crate) async fn settle(
        &self,
        sender: &Address,
        utxos: &UtxoSet,
        part: &SendState,
    ) -> Result<Settlement> {
        let owner = &Owner::new(sender)?;
        let lock = self.lock_of(owner, utxos, part).await?;
        let Some((lock, place)) = lock.as_ref().and_then(|lock| Some((lock, lock.decided_by?)))
        else {
            let mined = self.inclusion(sender, &part.hashes(), None).await?;
            return Ok(Settlement::Undecided { search: None, mined });
        };
        let read = |node| async move {
            let seen = self.blocks.read(node, owner, place.block).await?;
            let decider = seen.at(place).filter(|tx| tx.spent.iter().any(|coin| lock.names(coin)));
            let found = decider.and_then(|tx| Some((tx.sent()?, tx.inclusion(&seen))));
            found.ok_or_else(|| {
                inconsistent(format!("its block {} is not the one that was final", place.block))
            })
        };
        let (tx, mut mined) = self.nodes.on_any(read).await?;

        let commit =
            part.funding.as_ref().map_or(Ok(None), Commit::of)?.filter(|_| lock.commit_is_final);
        if let Some(commit) = &commit {
            mined.cost.gas += commit.tx.vsize() as u64;
            mined.cost.fee +=
                if tx.frame(sender).is_some() { commit.fee } else { commit.forfeit() };
        }
        Ok(match part.attempt(&tx.hash) {
            Some(_) => Settlement::Attempt(mined),
            None => Settlement::Other {
                tx,
                mined,
                forfeit: commit.map_or(0, |commit| commit.forfeit()),
            },
        })
    }
}
