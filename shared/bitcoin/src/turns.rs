//! Exactly once, by coins. The lane reads every final block, and so knows its coins and what became
//! of each stake.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use l1w_engine::model::{Address, Coin, Digest, Hash, Hold, LaneRecord, Live, Purse, Stake, Wei};
use l1w_engine::ports::{Call, Chain, NoncesUsed, Outlook, SentTx, Settlement, Turns};
use l1w_engine::{Error, Result};
use l1w_rpc::{NodeError, NodeResult, TransportError};

use crate::blocks::{Involved, MATURITY, Owner};
use crate::node::{Node, Unspent, inconsistent};
use crate::spend::{Setup, outpoint};
use crate::units::script_of;
use crate::{BitcoinChain, coins};

/// How much one step reads; the next goes on from there.
const FOLLOWED_BYTES: usize = 16 << 20;
const FOLLOWED_BLOCKS: u64 = 500;
const FOLLOWED_FOR: Duration = Duration::from_secs(15);

fn note(purse: &mut Purse, sender: &Address, tx: &Involved) {
    let frame = tx.sent().and_then(|sent| sent.frame(sender).map(|frame| Digest::of(frame)));
    let mut is_known = false;
    for hold in purse.holds.iter_mut().filter(|hold| hold.decided_by.is_none()) {
        if hold.prelude.as_ref().is_some_and(|(hash, _)| *hash == tx.hash) {
            hold.prelude_is_final = true;
        } else if tx.spent.iter().any(|coin| hold.names(coin)) {
            hold.decided_by = Some(tx.place);
            is_known |= hold.frame == frame;
        }
    }
    purse.unknown_frames.extend((frame.is_some() && !is_known).then_some(tx.place));
    purse.coins.retain(|coin| !tx.spent.contains(&coin.id));
    purse.coins.extend(tx.made.iter().cloned());
    coins::forget_the_smallest(purse);
}

impl BitcoinChain {
    /// All on one node, whose blocks must link to the purse's.
    async fn advance(&self, node: &Node, owner: &Owner<'_>, mut purse: Purse) -> NodeResult<Purse> {
        let first = purse.block.as_ref().map_or(0, |(height, _)| height + 1);
        let last = self.finalized_at(node.head().await?).min(first + FOLLOWED_BLOCKS);
        let (mut bytes, started) = (0, tokio::time::Instant::now());
        for height in first..=last {
            let seen = self.blocks.read(node, owner, height).await?;
            if purse.block.as_ref().is_some_and(|(_, hash)| hash.0 != seen.parent.to_string()) {
                return Err(inconsistent(format!(
                    "its block {height} does not follow one that was final"
                )));
            }
            seen.involved.iter().for_each(|tx| note(&mut purse, owner.0, tx));
            purse.block = Some((height, Hash(seen.hash.to_string())));
            bytes += seen.bytes;
            if bytes > FOLLOWED_BYTES || started.elapsed() > FOLLOWED_FOR {
                break;
            }
        }
        // A reorganisation meanwhile may have left these blocks, or their depth, behind.
        let reached = purse.block.as_ref().filter(|(height, _)| *height >= first);
        if let Some((height, hash)) = reached {
            let is_deep = self.finalized_at(node.head().await?) >= *height;
            if !is_deep
                || node.block_hash(*height).await?.is_none_or(|now| now.to_string() != hash.0)
            {
                return Err(inconsistent("its chain changed while it was read"));
            }
        }
        Ok(purse)
    }

    /// Whether a block spends the stake, other than by its prelude.
    async fn is_spent(&self, hold: &Hold) -> Result<bool> {
        let unspent = async |ids: Vec<&String>| {
            let coins = &ids.into_iter().map(|id| outpoint(id)).collect::<Result<Vec<_>>>()?;
            let ask = |node| {
                try_join_all(coins.iter().map(move |coin| Node::is_unspent(node, *coin, false)))
            };
            Result::<_>::Ok(self.nodes.on_any(ask).await?.into_iter().all(|unspent| unspent))
        };
        Ok(match &hold.prelude {
            _ if hold.decided_by.is_some() => true,
            _ if unspent(hold.coins.iter().collect()).await? => false,
            Some((_, change)) => !unspent(vec![change]).await?,
            None => true,
        })
    }
}

#[async_trait]
impl Turns for BitcoinChain {
    async fn search(&self, sender: &Address, patience: Duration) -> Result<(Purse, bool)> {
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
            let coins =
                found.into_iter().flatten().filter(|coin| coin.height <= last).map(coin).collect();
            Ok((
                Purse { block: Some((last, Hash(hash.to_string()))), coins, ..Purse::default() },
                is_complete,
            ))
        };
        let (mut purse, is_complete) = self.nodes.on_any(search).await?;
        coins::forget_the_smallest(&mut purse);
        Ok((purse, is_complete))
    }

    async fn adopt(&self, purse: &mut Purse, found: &Purse) -> Result<Wei> {
        let before = coins::balance(purse, u64::MAX);
        for coin in &found.coins {
            let id = outpoint(&coin.id)?;
            // Asked again after the purse was read, since a spend that the purse has passed is never seen.
            if purse.coins.iter().all(|known| known.id != coin.id)
                && self.nodes.on_any(|node| node.is_unspent(id, false)).await?
            {
                purse.coins.push(coin.clone());
            }
        }
        coins::forget_the_smallest(purse);
        Ok(coins::balance(purse, u64::MAX).saturating_sub(before))
    }

    async fn follow(&self, lane: &mut LaneRecord, outlook: &mut Outlook) -> Result<()> {
        if lane.purse.block.as_ref().is_none_or(|(height, _)| *height < outlook.finalized) {
            let owner = Owner::new(&lane.id.sender)?;
            let purse =
                self.nodes.on_any(|node| self.advance(node, &owner, lane.purse.clone())).await?;
            match &purse.block {
                Some((height, hash)) if self.nodes.has_several() => {
                    let others = self.nodes.on_each(|node| node.block_hash(*height)).await;
                    match others.into_iter().flatten().all(|other| other.to_string() == hash.0) {
                        true => lane.purse = purse,
                        false => {
                            tracing::warn!(block = height, "the nodes disagree on a final block")
                        }
                    }
                }
                _ => lane.purse = purse,
            }
        }
        outlook.balance = coins::balance(&lane.purse, outlook.head);
        outlook.mined_nonce = lane.next_nonce;
        for hold in &lane.purse.holds {
            if !self.is_spent(hold).await? {
                outlook.mined_nonce = hold.nonce;
                break;
            }
        }
        // As if pools held nothing, so that what is unmined is sent again each time.
        outlook.pending_nonce = outlook.mined_nonce;
        Ok(())
    }

    fn funds(&self, lane: &LaneRecord, outlook: &Outlook) -> Wei {
        coins::funds(&lane.purse, outlook)
    }

    async fn stake(
        &self,
        lane: &LaneRecord,
        outlook: &Outlook,
        call: &Call,
        fee_cap: Wei,
    ) -> Result<Stake> {
        let least = Wei::from(script_of(&call.to)?.minimal_non_dust().to_sat());
        if (1..least).contains(&call.value) {
            return Err(Error::Refused(format!(
                "nodes relay no payment of under {least} sat to that address"
            )));
        }
        coins::stake(lane, outlook, call, self.scripts_for(call).await?, fee_cap)
    }

    fn fence(&self, lane: &LaneRecord, _: &Outlook, _: &[SentTx]) -> u64 {
        let fenced_at = lane.halt.as_ref().and_then(|halt| halt.fenced_at);
        let has_caught_up = lane.purse.block.as_ref().map(|(height, _)| *height) >= fenced_at;
        let awaits_a_sweep = !lane.purse.holds.is_empty();
        lane.next_nonce
            + u64::from(
                !awaits_a_sweep && (coins::suspects(lane).next().is_some() || !has_caught_up),
            )
    }

    async fn unknown_transactions(&self, lane: &LaneRecord, _: u64) -> Result<Vec<SentTx>> {
        let (owner, mut frames) = (Owner::new(&lane.id.sender)?, Vec::new());
        for place in &lane.purse.unknown_frames {
            let seen =
                self.nodes.on_any(|node| self.blocks.read(node, &owner, place.block)).await?;
            let missing =
                || Error::Nodes(format!("block {} lacks a frame that it had", place.block));
            frames.push(seen.at(*place).and_then(Involved::sent).ok_or_else(missing)?);
        }
        Ok(frames)
    }

    async fn nonces_used(&self, _: &Address, _: RangeInclusive<u64>) -> Result<NoncesUsed> {
        Ok(NoncesUsed::default())
    }

    async fn settle(&self, lane: &LaneRecord, part: &Live) -> Result<Settlement> {
        let hold = lane.purse.holds.iter().find(|hold| hold.nonce == part.nonce);
        let Some((hold, place)) = hold.and_then(|hold| Some((hold, hold.decided_by?))) else {
            let mined = self.inclusion(&lane.id.sender, &part.hashes(), None).await?;
            return Ok(Settlement::Undecided { search: None, mined });
        };
        let owner = &Owner::new(&lane.id.sender)?;
        let read = |node| async move {
            let seen = self.blocks.read(node, owner, place.block).await?;
            let decider = seen.at(place).filter(|tx| tx.spent.iter().any(|coin| hold.names(coin)));
            let found = decider.and_then(|tx| Some((tx.sent()?, tx.inclusion(&seen))));
            found.ok_or_else(|| {
                inconsistent(format!("its block {} is not the one that was final", place.block))
            })
        };
        let (tx, mut mined) = self.nodes.on_any(read).await?;

        let setup = Setup::of(&part.stake)?.filter(|_| hold.prelude_is_final);
        if let Some(setup) = &setup {
            mined.cost.gas += setup.tx.vsize() as u64;
            mined.cost.fee +=
                if tx.frame(&lane.id.sender).is_some() { setup.fee } else { setup.forfeit() };
        }
        Ok(match part.attempt(&tx.hash) {
            Some(_) => Settlement::Attempt(mined),
            None => {
                Settlement::Other { tx, mined, forfeit: setup.map_or(0, |setup| setup.forfeit()) }
            }
        })
    }
}
