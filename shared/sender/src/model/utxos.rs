//! On Bitcoin, all attempts of a part spend the same coins, so at most one of them lands.

use std::cmp::Reverse;

use l1w_chain::{Digest, Hash, Wei};
use l1w_format::Place;
use serde::{Deserialize, Serialize};

use super::SendState;
use crate::ChainView;

/// The most coins that one transaction spends.
pub const MAX_INPUTS: usize = 32;
/// The least change that nodes relay.
pub const CHANGE_DUST: Wei = 294;
/// The set is part of one item. Past this it forgets its smallest coins, so dust cannot swamp it.
const MAX_COINS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coin {
    /// The outpoint, as its chain writes it.
    pub id: String,
    pub value: Wei,
    /// No lane can have spent it before this block.
    pub from_block: u64,
}

/// A lane's coins, as of a final block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UtxoSet {
    pub block: Option<(u64, Hash)>,
    /// Unspent at that block, locked or not.
    pub coins: Vec<Coin>,
    /// One for each signed part, by nonce.
    #[serde(alias = "holds")]
    pub locks: Vec<CoinLock>,
    /// Final frames from the lane's key that the lane did not make.
    pub unknown_frames: Vec<Place>,
}

/// Keeps a signed part's coins from funding another part, and notes what spends them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoinLock {
    pub nonce: u64,
    pub coins: Vec<String>,
    /// The commit transaction's hash, and its change.
    #[serde(alias = "prelude")]
    pub commit: Option<(Hash, String)>,
    #[serde(alias = "prelude_is_final")]
    pub commit_is_final: bool,
    /// The digest of the part's calldata.
    pub frame: Option<Digest>,
    /// The final transaction after which no attempt can land. It may be one of the attempts.
    pub decided_by: Option<Place>,
}

/// The coins that all attempts of a part spend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Funding {
    pub coins: Vec<Coin>,
    /// The most that they can pay in fees.
    pub spare: Wei,
    /// Whether the change is two coins, so that more parts can be in flight.
    pub splits: bool,
    /// The scripts that a commit transaction must pay to; 0 if the part needs none.
    pub commit_outputs: usize,
    /// Signed with the first attempt, and never replaced.
    pub commit: Option<CommitTx>,
}

/// Spends a part's coins to the scripts that hold its frame. Every attempt spends its change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitTx {
    pub hash: Hash,
    pub change: String,
    #[serde(with = "hex")]
    pub signed: Vec<u8>,
}

/// What a final transaction did with the lane's coins.
pub struct FinalSpend<'a> {
    pub hash: &'a Hash,
    pub place: Place,
    pub spent: &'a [String],
    pub made: &'a [Coin],
    /// The digest of the frame that it holds.
    pub frame: Option<Digest>,
}

impl CoinLock {
    pub fn of(send: &SendState) -> Option<Self> {
        let funding = send.funding.as_ref()?;
        let first = send.earlier.first().unwrap_or(&send.newest);
        Some(Self {
            nonce: send.nonce,
            coins: funding.coins.iter().map(|coin| coin.id.clone()).collect(),
            commit: funding.commit.clone().map(|commit| (commit.hash, commit.change)),
            commit_is_final: false,
            frame: Some(first.calldata).filter(|digest| *digest != Digest::of(&[])),
            decided_by: None,
        })
    }

    pub fn names(&self, coin: &str) -> bool {
        self.coins.iter().chain(self.commit.iter().map(|(_, change)| change)).any(|id| id == coin)
    }

    /// Whether this is the transaction that decides the part.
    pub fn note(&mut self, tx: &FinalSpend) -> bool {
        if self.commit.as_ref().is_some_and(|(hash, _)| hash == tx.hash) {
            self.commit_is_final = true;
        } else if self.decided_by.is_none() && tx.spent.iter().any(|coin| self.names(coin)) {
            self.decided_by = Some(tx.place);
        }
        self.decided_by == Some(tx.place)
    }
}

impl UtxoSet {
    pub fn height(&self) -> Option<u64> {
        self.block.as_ref().map(|(height, _)| *height)
    }

    fn is_locked(&self, coin: &Coin) -> bool {
        self.locks.iter().any(|lock| lock.decided_by.is_none() && lock.names(&coin.id))
    }

    pub fn lock_of(&self, nonce: u64) -> Option<&CoinLock> {
        self.locks.iter().find(|lock| lock.nonce == nonce)
    }

    pub fn free(&self) -> impl Iterator<Item = &Coin> {
        self.coins.iter().filter(|coin| !self.is_locked(coin))
    }

    /// The free coins that are worth spending now, largest first.
    pub fn usable(&self, view: &ChainView) -> Vec<&Coin> {
        let is_usable =
            |coin: &&Coin| coin.from_block <= view.head && coin.value > view.market.input_cost;
        let mut coins: Vec<_> = self.free().filter(is_usable).collect();
        coins.sort_by_key(|coin| Reverse(coin.value));
        coins
    }

    /// The free coins that a transaction which was signed by `block` could still spend.
    pub fn spendable_by(&self, block: Option<u64>) -> impl Iterator<Item = &Coin> {
        self.free().filter(move |coin| Some(coin.from_block) <= block)
    }

    pub fn balance(&self, head: u64) -> Wei {
        self.coins.iter().filter(|coin| coin.from_block <= head).map(|coin| coin.value).sum()
    }

    /// What one transaction can pay and send.
    pub(crate) fn funds(&self, view: &ChainView) -> Wei {
        let inputs = self.usable(view).into_iter().take(MAX_INPUTS);
        let worth: Wei = inputs.map(|coin| coin.value - view.market.input_cost).sum();
        worth.saturating_sub(CHANGE_DUST)
    }

    /// Takes in the transactions of final blocks, in order.
    pub fn note(&mut self, tx: &FinalSpend) {
        let mut is_known = false;
        for lock in &mut self.locks {
            is_known |= lock.note(tx) && lock.frame == tx.frame;
        }
        self.unknown_frames.extend((tx.frame.is_some() && !is_known).then_some(tx.place));
        self.coins.retain(|coin| !tx.spent.contains(&coin.id));
        self.add(tx.made.iter().cloned());
    }

    pub fn add(&mut self, coins: impl IntoIterator<Item = Coin>) {
        self.coins.extend(coins);
        if self.coins.len() > MAX_COINS {
            let mut coins = self.coins.clone();
            // A commit's change may be a forgotten reveal's to spend, so recovery must see it.
            coins.sort_by_key(|coin| {
                (!self.is_locked(coin), coin.from_block > 0, Reverse(coin.value), coin.from_block)
            });
            coins.truncate(MAX_COINS.max(coins.partition_point(|coin| self.is_locked(coin))));
            self.coins = coins;
        }
    }
}
