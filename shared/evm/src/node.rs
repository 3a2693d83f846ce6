//! Typed JSON-RPC calls to one node.

use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use alloy_primitives::{Address, U64};
use async_trait::async_trait;
use futures::{Stream, StreamExt, stream};
use l1w_engine::model::{Hash, Inclusion};
use l1w_engine::ports::SentTx;
use l1w_format::Place;
use l1w_rpc::{BLOCK_TIMEOUT, Dialect, NodeError, NodeResult, Rpc, optional};
use serde_json::json;
use serde_json::value::RawValue;

use crate::completeness::{self, Completeness};
use crate::types::{Block, Header, Receipt, Transaction, to_hash};

pub const BLOCKS_AT_ONCE: usize = 8;

pub struct Node(Rpc);

pub type Nodes = l1w_rpc::Nodes<Node>;

impl Deref for Node {
    type Target = Rpc;

    fn deref(&self) -> &Rpc {
        &self.0
    }
}

#[async_trait]
impl Dialect for Node {
    fn over(rpc: Rpc) -> Self {
        Self(rpc)
    }

    async fn introduce(&self, timeout: Duration) -> NodeResult<(u64, u64)> {
        let ask = |method| self.call_within::<U64>(timeout, method, json!([]));
        let (chain_id, head) = futures::try_join!(ask("eth_chainId"), ask("eth_blockNumber"))?;
        Ok((chain_id.to(), head.to()))
    }
}

fn lacks(block: impl std::fmt::Display) -> NodeError {
    NodeError::Inconsistent(format!("it lacks block {block}"))
}

impl Node {
    pub async fn header(&self, block: impl serde::Serialize) -> NodeResult<Option<Header>> {
        self.call("eth_getBlockByNumber", json!([block, false])).await
    }

    pub async fn latest(&self) -> NodeResult<Header> {
        self.header("latest").await?.ok_or_else(|| lacks("latest"))
    }

    /// None if the node cannot say.
    pub async fn finalized(&self) -> NodeResult<Option<u64>> {
        let header = optional(self.header("finalized").await)?.flatten();
        Ok(header.map(|header| header.number.to()))
    }

    pub async fn block_hash(&self, number: u64) -> NodeResult<Option<Hash>> {
        let header = optional(self.header(U64::from(number)).await)?.flatten();
        Ok(header.map(|header| to_hash(header.hash)))
    }

    pub async fn block(&self, number: u64) -> NodeResult<Block<Transaction>> {
        let params = json!([U64::from(number), true]);
        let json: Box<RawValue> =
            self.call_within(BLOCK_TIMEOUT, "eth_getBlockByNumber", params).await?;
        let malformed = |_| NodeError::Inconsistent(format!("its block {number} is malformed"));
        let block: Option<Block<_>> = serde_json::from_str(json.get()).map_err(malformed)?;
        let block = block.filter(|block| block.number == number).ok_or_else(|| lacks(number))?;
        match completeness::check(json.get()) {
            Completeness::Incomplete => Err(NodeError::Inconsistent(format!(
                "it leaves out a transaction of block {number}"
            ))),
            found => Ok(Block { is_complete: found == Completeness::Complete, ..block }),
        }
    }

    /// In order, fetched a few at once.
    pub fn blocks(
        &self,
        numbers: RangeInclusive<u64>,
    ) -> impl Stream<Item = NodeResult<Block<Transaction>>> {
        stream::iter(numbers).map(|number| self.block(number)).buffered(BLOCKS_AT_ONCE)
    }

    /// The transaction at `place`, if it is one of `sender`.
    pub async fn sent_at(&self, sender: Address, place: Place) -> NodeResult<Option<SentTx>> {
        let params = json!([U64::from(place.block), U64::from(place.position)]);
        let found =
            match optional(self.call("eth_getTransactionByBlockNumberAndIndex", params).await)?
                .flatten()
            {
                Some(transaction) => Some(transaction),
                // Null also means a block that the node has dropped, which must not pass for a bad frame.
                None => self
                    .block(place.block)
                    .await?
                    .into_placed()
                    .find(|(at, _)| *at == place)
                    .map(|(_, tx)| tx),
            };
        Ok(found.filter(|tx: &Transaction| tx.from == sender).map(|tx| tx.into_sent(place)))
    }

    pub async fn nonce(&self, sender: Address, block: impl serde::Serialize) -> NodeResult<u64> {
        let count: U64 = self.call("eth_getTransactionCount", json!([sender, block])).await?;
        Ok(count.to())
    }

    /// None if the node has dropped that block's state. It is a hint: nodes do answer for the wrong block.
    pub async fn past_nonce(&self, sender: Address, block: u64) -> NodeResult<Option<u64>> {
        optional(self.nonce(sender, U64::from(block)).await)
    }

    /// None is also what a node that is still indexing says of a mined transaction.
    pub async fn receipt(&self, hash: &Hash) -> NodeResult<Option<Inclusion>> {
        let receipt =
            self.call::<Option<Receipt>>("eth_getTransactionReceipt", json!([hash])).await;
        let mined = optional(receipt)?.flatten().map(Inclusion::from);
        Ok(mined.filter(|mined| mined.tx_hash == *hash))
    }

    /// Also for a transaction that the node's index by hash has lost.
    pub async fn receipt_in(&self, block: u64, hash: &Hash) -> NodeResult<Option<Inclusion>> {
        if let Some(mined) = self.receipt(hash).await?.filter(|mined| mined.block == block) {
            return Ok(Some(mined));
        }
        let params = json!([U64::from(block)]);
        let receipts =
            self.call_within::<Option<Vec<Receipt>>>(BLOCK_TIMEOUT, "eth_getBlockReceipts", params);
        let receipts = optional(receipts.await)?.flatten().unwrap_or_default();
        Ok(receipts.into_iter().map(Inclusion::from).find(|mined| mined.tx_hash == *hash))
    }
}
