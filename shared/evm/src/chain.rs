use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use alloy_primitives::{B256, Bytes};
use async_trait::async_trait;
use futures::future::try_join_all;
use l1w_chain::{Address, Call, Digest, Hash, Inclusion, SentTx, Wei};
use l1w_engine::ports::{Chain, HistoryCursor, ProvenBlob, Reach, Signer};
use l1w_engine::{Error, Result};
use l1w_evm_node::{Node, Nodes, from_address, to_address};
use l1w_format::{DataPrice, Place};
use l1w_rpc::NodeResult;
use l1w_sender::{
    Account, ChainView, Envelope, Estimate, Funding, Glance, LaneRecord, NonceState, NoncesUsed,
    SendOutcome, SendState, Settlement, Signature, UtxoSet,
};
use serde_json::json;

use crate::data_price::DataPricing;
use crate::estimate::estimate;
use crate::send_errors::as_outcome;
use crate::{L1Fee, Prover, history, kzg, settle, transaction, view};

/// A sequencer answers only once the transaction is in a block, and may hold it for 12 s.
const SEND_TIMEOUT: Duration = Duration::from_secs(15);

pub struct EvmChain {
    pub(crate) nodes: Nodes,
    chain_id: u64,
    l1_fee: L1Fee,
    pricing: DataPricing,
    /// None on a chain that takes no blobs.
    prover: Option<Prover>,
    has_named_blob_fee: AtomicBool,
}

impl EvmChain {
    /// `data_price` is the latest rule that the chain is known to have.
    pub fn new(nodes: Nodes, chain_id: u64, l1_fee: L1Fee, data_price: DataPrice) -> Self {
        // A rollup may quote a blob fee, and still refuses blob transactions.
        let prover = (l1_fee == L1Fee::None).then_some(kzg::prove as Prover);
        Self {
            nodes,
            chain_id,
            l1_fee,
            pricing: DataPricing::at_least(data_price),
            prover,
            has_named_blob_fee: false.into(),
        }
    }

    /// For a simulation, whose nodes check no proof.
    pub fn with_prover(self, prover: Prover) -> Self {
        Self { prover: self.prover.and(Some(prover)), ..self }
    }

    async fn price_for(&self, sender: alloy_primitives::Address) -> Result<DataPrice> {
        Ok(match self.l1_fee {
            // Its estimates hold the L1 fee too, so they do not show the rule.
            L1Fee::Arbitrum => self.pricing.known(),
            L1Fee::None | L1Fee::OpStack => self.pricing.current(&self.nodes, sender).await?,
        })
    }
}

async fn send_raw(node: &Node, params: &serde_json::Value) -> NodeResult<SendOutcome> {
    let answer =
        node.call_within::<B256>(SEND_TIMEOUT, "eth_sendRawTransaction", params.clone()).await;
    Ok(as_outcome(answer)?.err().unwrap_or(SendOutcome::Taken))
}

#[async_trait]
impl Chain for EvmChain {
    fn address(&self, public_key: &[u8]) -> Result<Address> {
        k256::ecdsa::VerifyingKey::from_sec1_bytes(public_key)
            .map(|key| to_address(alloy_primitives::Address::from_public_key(&key)))
            .map_err(|_| Error::Signer("the public key is not on secp256k1".into()))
    }

    async fn view(&self, sender: &Address) -> Result<ChainView> {
        let sender = from_address(sender)?;
        Ok(self.nodes.on_any(|node| view::view(node, sender)).await?)
    }

    async fn glance(&self, sender: &Address) -> Result<Glance> {
        let sender = from_address(sender)?;
        Ok(self.nodes.on_the_usual(|node| view::glance(node, sender)).await?)
    }

    async fn has_moved_since(&self, sender: &Address, view: &ChainView) -> Result<bool> {
        let sender = from_address(sender)?;
        Ok(self.nodes.on_any(|node| node.nonce(sender, "latest")).await? > view.mined_nonce)
    }

    fn account_at(&self, _: Option<(u64, Hash)>) -> Account {
        Account::Nonces(NonceState::default())
    }

    async fn balance(&self, sender: &Address, _: Option<&UtxoSet>) -> Result<Wei> {
        let sender = from_address(sender)?;
        Ok(self.nodes.on_any(|node| node.balance(sender, "latest")).await?)
    }

    async fn block_hash(&self, block: u64) -> Result<Option<Hash>> {
        Ok(self.nodes.on_any(|node| node.block_hash(block)).await?)
    }

    async fn estimate(
        &self,
        sender: &Address,
        call: &Call,
        _: Option<&Funding>,
    ) -> Result<Option<Estimate>> {
        let sender = from_address(sender)?;
        let floor = self.price_for(sender).await?.gas(&call.data);
        let ask = |node| estimate(node, self.l1_fee, floor, sender, call);
        Ok(match self.nodes.on_any(ask).await? {
            None if self.nodes.has_several() => {
                self.nodes.on_each(ask).await.into_iter().flatten().next()
            }
            answer => answer,
        })
    }

    async fn data_price(&self, sender: &Address) -> Result<DataPrice> {
        self.price_for(from_address(sender)?).await
    }

    async fn blob_fee(&self) -> Result<Option<Wei>> {
        if self.prover.is_none() {
            return Ok(None);
        }
        // Calldata may cost a hundred times as much, so neither one node's refusal nor a passing one decides.
        let fee = match self.nodes.on_any(view::blob_fee).await? {
            None if self.nodes.has_several() => {
                self.nodes.on_each(view::blob_fee).await.into_iter().flatten().next()
            }
            fee => fee,
        };
        match (self.has_named_blob_fee.fetch_or(fee.is_some(), Relaxed), fee) {
            (true, None) => Err(Error::Nodes("none names the blob fee any more".into())),
            _ => Ok(fee),
        }
    }

    fn prove_blob(&self, blob: Vec<u8>) -> Result<ProvenBlob> {
        let proofs = self.prover.unwrap_or(kzg::prove)(&blob)?;
        Ok(kzg::with_proofs(blob, proofs))
    }

    async fn sign(
        &self,
        signer: &dyn Signer,
        sender: &Address,
        envelope: Envelope,
        call: &Call,
        blobs: &[Digest],
        _: Option<Funding>,
    ) -> Result<(Signature, Option<Funding>)> {
        let unsigned = transaction::build(self.chain_id, envelope, call, blobs)?;
        Ok((transaction::sign(unsigned, signer, from_address(sender)?).await?, None))
    }

    async fn broadcast(
        &self,
        send: &SendState,
        call: &Call,
        blobs: &[ProvenBlob],
        reach: Reach,
    ) -> Result<SendOutcome> {
        let (envelope, signed) = (send.newest.envelope, &send.newest.signed);
        let hashes = Vec::from_iter(blobs.iter().map(|blob| blob.versioned_hash));
        let unsigned = transaction::build(self.chain_id, envelope, call, &hashes)?;
        let raw = transaction::encode(unsigned, signed, blobs)?;
        let params = &json!([Bytes::from(raw)]);
        Ok(self.nodes.best_of(reach, |node| send_raw(node, params)).await?)
    }

    async fn inclusion(
        &self,
        _: &Address,
        hashes: &[Hash],
        block: Option<u64>,
    ) -> Result<Option<Inclusion>> {
        let receipt = |node, hash| async move {
            match block {
                Some(block) => Node::receipt_in(node, block, hash).await,
                None => Node::receipt(node, hash).await,
            }
        };
        let receipts = |node| try_join_all(hashes.iter().map(move |hash| receipt(node, hash)));
        Ok(self.nodes.on_any(receipts).await?.into_iter().flatten().next())
    }

    async fn settlement(&self, lane: &LaneRecord, send: &SendState) -> Result<Settlement> {
        let sender = from_address(&lane.id.sender)?;
        let (settlement, block) =
            self.nodes.on_any(|node| settle::settle(node, sender, send)).await?;
        if let Some((number, hash)) = block.filter(|_| self.nodes.has_several()) {
            let hashes = self.nodes.on_each(|node| node.block_hash(number)).await;
            if hashes.into_iter().flatten().any(|other| other != hash) {
                tracing::warn!(block = number, "the nodes disagree on a finalized block");
                let (search, mined) = (send.tracking.search.clone(), send.tracking.mined.clone());
                return Ok(Settlement::Undecided { search, mined });
            }
        }
        Ok(settlement)
    }

    async fn nonces_used(
        &self,
        sender: &Address,
        first_nonce: u64,
        blocks: RangeInclusive<u64>,
    ) -> Result<NoncesUsed> {
        let sender = from_address(sender)?;
        let read = |node| history::nonces_used(node, sender, first_nonce, blocks.clone());
        Ok(self.nodes.on_any(read).await?)
    }

    async fn history(
        &self,
        lane: &LaneRecord,
        after: Option<HistoryCursor>,
        finalized: u64,
    ) -> Result<(Vec<SentTx>, bool)> {
        history::after(&self.nodes, lane, after, finalized).await
    }

    async fn frame_at(&self, sender: &Address, place: Place) -> Result<Option<bytes::Bytes>> {
        let from = from_address(sender)?;
        let sent = self.nodes.on_any(|node| node.sent_at(from, place)).await?;
        Ok(sent.and_then(|tx| tx.frame(sender).cloned()))
    }
}
