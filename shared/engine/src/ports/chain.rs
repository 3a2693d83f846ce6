use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use l1w_dataset::{Head, Name};
use l1w_format::Place;

use super::Signer;
use crate::Result;
use crate::model::{
    Address, Cargo, Envelope, Hash, Inclusion, LaneRecord, Live, NonceSearch, Purse, Signed, Stake,
    Wei,
};

/// One node's view of a lane. It may lag.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    pub head: u64,
    pub finalized: u64,
    /// The first nonce that no block uses. It is a hint, since nodes do answer for the wrong block.
    pub mined_nonce: u64,
    /// The first nonce that neither a block nor the node's pool uses.
    pub pending_nonce: u64,
    pub balance: Wei,
    pub base_fee: Wei,
    pub tip: Wei,
    pub market: Market,
    /// What `Chain::pulse` would have said.
    pub pulse: u64,
}

/// How a chain sells room in its blocks.
#[derive(Clone, Copy, Debug)]
pub struct Market {
    /// How many times the base fee a first attempt offers. It is 1 where the offer is what is paid.
    pub headroom: Wei,
    /// The least by which a replacement outbids, beside a tenth.
    pub least_raise: Wei,
}

impl Default for Market {
    fn default() -> Self {
        Self { headroom: 2, least_raise: 1 }
    }
}

/// What a transaction does.
#[derive(Clone, PartialEq, Eq)]
pub struct Call {
    pub to: Address,
    pub value: Wei,
    pub data: Bytes,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub gas: u64,
    /// How much gas a price is for.
    pub gas_per_price: u64,
    /// A bound on what the chain charges beside gas, such as a rollup's L1 fee.
    pub surcharge: Wei,
    /// What must be at hand beyond the cost before it is signed, since nothing can be added later.
    pub margin: Wei,
}

impl Estimate {
    pub fn cost_at(self, price: Wei) -> Wei {
        let for_gas = price.saturating_mul(self.gas.into()).div_ceil(self.gas_per_price.into());
        for_gas.saturating_add(self.surcharge)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    FirstToAnswer,
    EveryNode,
}

/// A node's answer to a transaction, from the most to the least hopeful. It is a hint: it may
/// cause a retry or a bump, never a new nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SendOutcome {
    /// Accepted now, or known already.
    Taken,
    NonceUsed,
    Underpriced,
    GasTooLow,
    InsufficientFunds,
    Unknown,
    Oversized,
}

/// What to make of a nonce that is used although the node shows nothing that used it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gaps {
    Fail,
    Ignore,
}

/// A mined transaction of the lane's key.
#[derive(Clone)]
pub struct SentTx {
    pub hash: Hash,
    /// 0 on a chain whose transactions name none.
    pub nonce: u64,
    pub place: Place,
    /// None if it creates a contract.
    pub call: Option<Call>,
}

impl SentTx {
    /// Its calldata, if readers take it for a frame of `sender`.
    pub fn frame(&self, sender: &Address) -> Option<&Bytes> {
        let call = self.call.as_ref().filter(|call| call.to == *sender)?;
        l1w_format::is_frame(&call.data).then_some(&call.data)
    }
}

/// What used a key's nonces in some blocks.
#[derive(Default)]
pub struct NoncesUsed {
    /// In order.
    pub sent: Vec<SentTx>,
    /// By EIP-7702 authorizations, which other accounts' transactions carry.
    pub authorized: BTreeSet<u64>,
}

impl NoncesUsed {
    pub fn includes(&self, nonce: u64) -> bool {
        self.authorized.contains(&nonce) || self.sent.iter().any(|tx| tx.nonce == nonce)
    }
}

/// What the finalized chain says about a nonce.
pub enum Settlement {
    /// Nothing final. `search` is how far the blocks have been read for it.
    Undecided { search: Option<NonceSearch>, mined: Option<Inclusion> },
    /// One of the part's attempts is in a canonical, final block.
    Attempt(Inclusion),
    /// A transaction that is none of them is. If it does not carry the part, a prelude that landed
    /// has cost `forfeit`.
    Other { tx: SentTx, mined: Inclusion, forfeit: Wei },
    /// The search came to a transaction on a later nonce without finding one on this.
    LaterNonce(NonceSearch),
}

/// What the finalized chain holds of the datasets' registry.
pub enum Registered {
    /// The chain lacks the contract that deploys it.
    Unsupported,
    /// This call deploys it.
    Undeployed(Cargo),
    Head(Option<Head>),
}

#[async_trait]
pub trait Registry: Send + Sync {
    async fn read(&self, publisher: &Address, name: &Name) -> Result<Registered>;

    /// Whether any node shows a head in its latest block, final or not.
    async fn has_latest_head(&self, publisher: &Address, name: &Name) -> Result<bool>;

    fn write(&self, name: &Name, head: Head) -> Cargo;
}

/// What keeps a part from landing twice. The engine numbers each lane's live parts with *nonces*, and
/// the chain sees to it that of all transactions signed for one nonce at most one lands: by its own
/// nonces, or by the coins that it stakes on each.
#[async_trait]
pub trait Turns: Send + Sync {
    /// All that a node can find of the key's coins, searching for up to `patience`. False if
    /// the search was refused or took too long, so that the purse is empty for want of it.
    async fn search(&self, sender: &Address, patience: Duration) -> Result<(Purse, bool)>;

    /// Adds those of the `found` coins that belong in the purse, and says what they are worth. The
    /// purse must have reached the search's block, or the blocks between would add a coin twice.
    async fn adopt(&self, purse: &mut Purse, found: &Purse) -> Result<Wei>;

    /// Brings the purse towards the finalized block, and completes `outlook` from it.
    async fn follow(&self, lane: &mut LaneRecord, outlook: &mut Outlook) -> Result<()>;

    /// What the lane's next transaction may pay and send.
    fn funds(&self, lane: &LaneRecord, outlook: &Outlook) -> Wei;

    async fn stake(
        &self,
        lane: &LaneRecord,
        outlook: &Outlook,
        call: &Call,
        fee_cap: Wei,
    ) -> Result<Stake>;

    /// The nonce below which a halted lane must fill all with empty transactions, so that no
    /// forgotten one can land. It may rise as those become final.
    fn fence(&self, lane: &LaneRecord, outlook: &Outlook, unknown: &[SentTx]) -> u64;

    /// The transactions of a halted lane's key since the table lost track of it, in order, up to this
    /// block. Every frame that the table does not know is among them.
    async fn unknown_transactions(&self, lane: &LaneRecord, up_to: u64) -> Result<Vec<SentTx>>;

    /// Reads each of these blocks.
    async fn nonces_used(
        &self,
        sender: &Address,
        blocks: RangeInclusive<u64>,
    ) -> Result<NoncesUsed>;

    async fn settle(&self, lane: &LaneRecord, part: &Live) -> Result<Settlement>;
}

#[async_trait]
pub trait Chain: Turns {
    /// None on a chain without contracts.
    fn registry(&self) -> Option<&dyn Registry>;

    fn address(&self, public_key: &[u8]) -> Result<Address>;

    async fn outlook(&self, sender: &Address) -> Result<Outlook>;

    /// A number that rises when a block may have made room on the lane.
    async fn pulse(&self, sender: &Address) -> Result<u64>;

    async fn balance(&self, sender: &Address, purse: &Purse) -> Result<Wei>;

    async fn block_hash(&self, block: u64) -> Result<Option<Hash>>;

    /// With the default stake, as for the cheapest that could be chosen.
    async fn estimate(&self, sender: &Address, call: &Call, stake: &Stake) -> Result<Estimate>;

    /// The least for a transaction that carries this as it is.
    fn gas_alone(&self, payload: &[u8]) -> u64;

    /// Signs the stake's prelude too, if it lacks one that it needs.
    async fn sign(
        &self,
        signer: &dyn Signer,
        sender: &Address,
        envelope: Envelope,
        call: &Call,
        stake: &mut Stake,
    ) -> Result<Signed>;

    /// Sends the newest attempt, and gives the most hopeful answer of the nodes reached.
    async fn broadcast(&self, part: &Live, call: &Call, reach: Reach) -> Result<SendOutcome>;

    /// Where one of these transactions is, if a node knows. None proves nothing. Without `block`,
    /// only a recent one is sure to be found.
    async fn inclusion(
        &self,
        sender: &Address,
        hashes: &[Hash],
        block: Option<u64>,
    ) -> Result<Option<Inclusion>>;

    /// The frame at `place`, if the transaction there is one of `sender`.
    async fn frame_at(&self, sender: &Address, place: Place) -> Result<Option<Bytes>>;
}
