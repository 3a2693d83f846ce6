use std::ops::RangeInclusive;

use alloy_primitives::{B256, U64};
use async_trait::async_trait;
use l1w_chain::{Address, Hash};
use l1w_chain::{Error, Result};
use l1w_chain::{Gaps, SentTx};
use l1w_dataset::{Head, Name};
use l1w_format::Place;
use l1w_reader::{Archive, Walk};
use l1w_rpc::{NodeError, NodeUrl};
use serde_json::json;

use crate::history::History;
use crate::types::{Transaction, from_address, to_address};
use crate::{Nodes, registry};

pub struct EvmArchive(Nodes);

impl EvmArchive {
    pub fn new(urls: &[NodeUrl]) -> Self {
        Self(Nodes::to_read(urls))
    }

    /// A dataset's finalized head, by one call.
    pub async fn dataset_head(&self, publisher: &Address, name: &Name) -> Result<Option<Head>> {
        let publisher = from_address(publisher)?;
        Ok(self
            .0
            .on_any(|node| registry::read(node, publisher, name, "finalized"))
            .await?
            .flatten())
    }
}

#[async_trait]
impl Archive for EvmArchive {
    async fn chain_id(&self) -> Result<u64> {
        self.0.chain_id().await
    }

    async fn head(&self) -> Result<u64> {
        Ok(self.0.on_any(|node| node.latest()).await?.number.to())
    }

    async fn finalized(&self) -> Result<u64> {
        let unknown = || NodeError::Inconsistent("it cannot name the finalized block".into());
        self.0.on_any(|node| async move { node.finalized().await?.ok_or_else(unknown) }).await
    }

    async fn time_of(&self, block: u64) -> Result<u64> {
        let header = self.0.on_any(|node| node.header(U64::from(block))).await?;
        let missing = || Error::NotOnChain(format!("the node lacks block {block}"));
        Ok(header.ok_or_else(missing)?.timestamp.to())
    }

    async fn find(&self, hash: &Hash, block: Option<u64>) -> Result<Option<(Address, SentTx)>> {
        let Ok(hash) = hash.0.parse::<B256>() else { return Ok(None) };
        let found: Option<Transaction> = match block {
            Some(block) => {
                let block = self.0.on_any(|node| node.block(block)).await?;
                block.transactions.into_iter().find(|tx| tx.hash == hash)
            }
            None => {
                self.0.on_any(|node| node.call("eth_getTransactionByHash", json!([hash]))).await?
            }
        };
        Ok(found.and_then(|tx| {
            let (block, position) = (tx.block_number?.to(), tx.transaction_index?.to());
            Some((to_address(tx.from), tx.into_sent(Place { block, position })))
        }))
    }

    async fn sent_at(&self, sender: &Address, place: Place) -> Result<Option<SentTx>> {
        let sender = from_address(sender)?;
        self.0.on_any(|node| node.sent_at(sender, place)).await
    }

    async fn walk<'a>(
        &'a self,
        sender: &Address,
        blocks: RangeInclusive<u64>,
        gaps: Gaps,
    ) -> Result<Box<dyn Walk + 'a>> {
        let sender = from_address(sender)?;
        let history =
            self.0.on_any(|node| History::open(node, sender, blocks.clone(), gaps)).await?;
        Ok(Box::new(EvmWalk { nodes: &self.0, history }))
    }
}

/// A step that fails on one node is taken afresh on the next.
struct EvmWalk<'a> {
    nodes: &'a Nodes,
    history: History,
}

#[async_trait]
impl Walk for EvmWalk<'_> {
    fn unread(&self) -> std::ops::Range<u64> {
        self.history.position()..self.history.end
    }

    fn is_done(&self) -> bool {
        self.history.is_done()
    }

    async fn step(&mut self) -> Result<Vec<SentTx>> {
        let step = |node| {
            let mut history = self.history.clone();
            async move { history.step(node).await.map(|sent| (history, sent)) }
        };
        let sent;
        (self.history, sent) = self.nodes.on_any(step).await?;
        Ok(sent)
    }

    async fn extend_to(&mut self, last: u64) -> Result<()> {
        let extend = |node| {
            let mut history = self.history.clone();
            async move { history.extend_to(node, last).await.map(|()| history) }
        };
        self.history = self.nodes.on_any(extend).await?;
        Ok(())
    }
}
