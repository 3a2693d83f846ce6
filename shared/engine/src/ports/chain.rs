use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use l1w_chain::{Address, Call, Digest, Hash, Inclusion, Reach, SentTx, Wei};
use l1w_format::{DataPrice, Place};
use l1w_sender::{
    Account, ChainView, Envelope, Estimate, Funding, Glance, LaneRecord, NoncesUsed, SendOutcome,
    SendState, Settlement, Signature, Situation, UtxoSet,
};
use serde::{Deserialize, Serialize};

use super::Signer;
use crate::{Error, Result};

/// The last transaction of a key's history that has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryCursor {
    pub place: Place,
    pub nonce: u64,
}

/// A commitment and 128 cell proofs, of 48 bytes each.
pub const PROOF_BYTES: usize = 129 * 48;

/// An EIP-4844 blob, with all that a node needs beside it.
pub struct ProvenBlob {
    pub versioned_hash: Digest,
    pub proofs: Vec<u8>,
    pub blob: Vec<u8>,
}

/// A network's nodes, as one lane's driver uses them. An adapter reads, signs and sends. It decides
/// nothing, and changes no stored record. The methods with a default are for chains of coins, or with blobs.
#[async_trait]
pub trait Chain: Send + Sync {
    fn address(&self, public_key: &[u8]) -> Result<Address>;

    async fn view(&self, sender: &Address) -> Result<ChainView>;

    async fn glance(&self, sender: &Address) -> Result<Glance>;

    /// Whether a block since `view` may have made room on the lane.
    async fn has_moved_since(&self, sender: &Address, view: &ChainView) -> Result<bool>;

    /// The account of a lane that has no record yet, as it was after `block`. None is before the first.
    fn account_at(&self, block: Option<(u64, Hash)>) -> Account;

    /// All that a node can find of the key's coins, searching for up to `patience`. False if the
    /// search was refused or took too long, so that the set is empty for want of it.
    async fn search_coins(&self, _: &Address, _patience: Duration) -> Result<(UtxoSet, bool)> {
        Ok((UtxoSet::default(), true))
    }

    /// Whether no block spends this coin.
    async fn is_unspent(&self, _coin: &str) -> Result<bool> {
        Ok(false)
    }

    /// Completes a view with what the final blocks since a lane's coins were stored have done to them.
    async fn follow_coins(&self, _: &LaneRecord, _: &mut ChainView) -> Result<()> {
        Ok(())
    }

    /// Chooses the coins that a new transaction spends.
    async fn fund(&self, _: Situation<'_>, _: &Call) -> Result<Option<Funding>> {
        Ok(None)
    }

    async fn balance(&self, sender: &Address, coins: Option<&UtxoSet>) -> Result<Wei>;

    async fn block_hash(&self, block: u64) -> Result<Option<Hash>>;

    /// None if the nodes answer, and will not run it. Without `funding` on a chain of coins, it is for the
    /// cheapest coins that could be chosen.
    async fn estimate(
        &self,
        sender: &Address,
        call: &Call,
        funding: Option<&Funding>,
    ) -> Result<Option<Estimate>>;

    /// What the chain charges for a transaction that carries some bytes as they are.
    async fn data_price(&self, sender: &Address) -> Result<DataPrice>;

    /// The price of one unit of blob gas. None if the chain takes no blobs.
    async fn blob_fee(&self) -> Result<Option<Wei>> {
        Ok(None)
    }

    fn prove_blob(&self, _blob: Vec<u8>) -> Result<ProvenBlob> {
        Err(Error::Settings("the chain takes no blobs".into()))
    }

    /// `blobs` are the versioned hashes of a batch's. Gives `funding` back with its commit transaction, if it lacked one that it needs.
    async fn sign(
        &self,
        signer: &dyn Signer,
        sender: &Address,
        envelope: Envelope,
        call: &Call,
        blobs: &[Digest],
        funding: Option<Funding>,
    ) -> Result<(Signature, Option<Funding>)>;

    /// Sends the newest attempt, and gives the most hopeful answer of the nodes reached.
    async fn broadcast(
        &self,
        send: &SendState,
        call: &Call,
        blobs: &[ProvenBlob],
        reach: Reach,
    ) -> Result<SendOutcome>;

    /// Where one of these transactions is, if a node knows. None proves nothing. Without `block`,
    /// only a recent one is sure to be found.
    async fn inclusion(
        &self,
        sender: &Address,
        hashes: &[Hash],
        block: Option<u64>,
    ) -> Result<Option<Inclusion>>;

    /// What final blocks show of a part's nonce, or of its coins.
    async fn settlement(&self, lane: &LaneRecord, send: &SendState) -> Result<Settlement>;

    /// Reads these blocks in order, for what used the key's nonces from `first_nonce` on. It may stop early.
    async fn nonces_used(
        &self,
        sender: &Address,
        first_nonce: u64,
        blocks: RangeInclusive<u64>,
    ) -> Result<NoncesUsed>;

    /// The next few final transactions of a halted lane's key, in order, and whether they are the last.
    /// Every frame that the table does not know is among them. All the lane's own must be settled.
    async fn history(
        &self,
        lane: &LaneRecord,
        after: Option<HistoryCursor>,
        finalized: u64,
    ) -> Result<(Vec<SentTx>, bool)>;

    /// The frame at `place`, if the transaction there is one of `sender`.
    async fn frame_at(&self, sender: &Address, place: Place) -> Result<Option<Bytes>>;
}
