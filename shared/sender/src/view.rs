//! What a driver has learnt from outside the lane's own records. None of it is stored as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use l1w_chain::{Inclusion, SentTx, Wei};

use crate::{BatchId, Millis, NonceSearch, UtxoSet, Wait};

/// One node's view of a lane. It may lag.
#[derive(Clone, Default)]
pub struct ChainView {
    pub head: u64,
    pub finalized: u64,
    /// As the chain's timestamps show it, where they can. Zero if it is not known.
    pub block_time: Duration,
    /// When the latest block was made, if the chain says.
    pub head_time: Option<Millis>,
    /// The first nonce that no block uses. It is a hint, since nodes do answer for the wrong block.
    pub mined_nonce: u64,
    /// The first nonce that neither a block nor the node's pool uses.
    pub pending_nonce: u64,
    pub balance: Wei,
    pub base_fee: Wei,
    pub tip: Wei,
    /// The price of one unit of blob gas. It is asked for only when it matters, and stays None on a chain
    /// that takes no blobs.
    pub blob_fee: Option<Wei>,
    pub market: Market,
    /// The lane's coins as they were stored, and as they are after the final blocks since then.
    pub coins: Option<(UtxoSet, UtxoSet)>,
    pub answers: Answers,
}

/// How a chain sells room in its blocks.
#[derive(Clone, Copy, Debug)]
pub struct Market {
    /// How many times the base fee a first attempt offers. It is 1 where the offer is what is paid.
    pub headroom: Wei,
    /// The least by which a replacement outbids, beside a tenth.
    pub least_raise: Wei,
    /// What it costs to spend one more coin.
    pub input_cost: Wei,
    /// The most gas that a block holds.
    pub block_gas: u64,
}

impl Default for Market {
    fn default() -> Self {
        Self { headroom: 2, least_raise: 1, input_cost: 0, block_gas: u64::MAX }
    }
}

/// What the actions taken on this view have found out. Each question is asked once a view.
#[derive(Clone, Default)]
pub struct Answers {
    /// The blocks read for the lane's next nonces, until that is recorded.
    pub foreign: Option<NoncesUsed>,
    pub has_read_foreign: bool,
    pub has_asked_blob_fee: bool,
    pub nonces: BTreeMap<u64, NonceAnswers>,
    /// Why a batch's next part could not be signed.
    pub unsigned: BTreeMap<BatchId, Wait>,
    /// The unclaimed jobs, if the driver is to batch them.
    pub backlog: Option<Backlog>,
    /// Why no batch could be opened.
    pub unopened: Option<Wait>,
}

#[derive(Clone, Default)]
pub struct NonceAnswers {
    /// The newest attempt was signed on this view.
    pub is_new: bool,
    pub broadcast: Option<SendOutcome>,
    pub is_inspected: bool,
    /// What the inspection found, until that is recorded.
    pub settlement: Option<Settlement>,
    /// The recent blocks, read to see what took the nonce.
    pub recent_blocks: Option<NoncesUsed>,
    /// Why no transaction could be signed on the nonce.
    pub unsigned: Option<Wait>,
}

/// The jobs that wait for a batch.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    pub oldest: Millis,
    pub newest: Millis,
    pub bytes: usize,
    pub exceeds_a_batch: bool,
}

/// A node's answer to a transaction, from the most to the least hopeful. It is a hint: it may
/// cause a retry or a replacement, never a new nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SendOutcome {
    /// Accepted now, or known already.
    Taken,
    NonceUsed,
    Underpriced,
    /// A pool holds either an account's blob transactions or its plain ones, and this is of the other sort.
    OtherSort,
    GasTooLow,
    InsufficientFunds,
    Unknown,
    /// It has more bytes, blobs, gas or total fee than the node allows in one transaction.
    TooLarge,
}

/// What used a key's nonces in some blocks.
#[derive(Clone, Default)]
pub struct NoncesUsed {
    /// In order.
    pub sent: Vec<SentTx>,
    /// By EIP-7702 authorizations, which other accounts' transactions carry.
    pub authorized: BTreeSet<u64>,
    /// The first block that was not read, if time or the node ran out before the last.
    pub unread_from: Option<u64>,
}

impl NoncesUsed {
    pub(crate) fn includes(&self, nonce: u64) -> bool {
        self.authorized.contains(&nonce) || self.sent.iter().any(|tx| tx.nonce == nonce)
    }
}

/// What the finalized chain says about a nonce.
#[derive(Clone)]
pub enum Settlement {
    /// Nothing final. `search` is how far the blocks have been read for it.
    Undecided { search: Option<NonceSearch>, mined: Option<Inclusion> },
    /// One of the part's attempts is in a canonical, final block.
    Attempt(Inclusion),
    /// A transaction that is none of them is. If it does not carry the part, a commit transaction that
    /// landed has cost `forfeit`.
    Other { tx: SentTx, mined: Inclusion, forfeit: Wei },
    /// The search came to a transaction on a later nonce without finding one on this.
    LaterNonce(NonceSearch),
}
