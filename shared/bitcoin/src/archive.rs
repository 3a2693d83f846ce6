use std::ops::{Range, RangeInclusive};

use async_trait::async_trait;
use bitcoin::{BlockHash, Network, Txid};
use futures::future::try_join_all;
use l1w_chain::{Address, Hash};
use l1w_chain::{Error, Result};
use l1w_chain::{Gaps, SentTx};
use l1w_format::Place;
use l1w_reader::{Archive, Walk};
use l1w_rpc::{BLOCK_TIMEOUT, NodeResult, NodeUrl, optional};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::blocks::{Blocks, Involved, Owner, claimed_script};
use crate::node::{Node, inconsistent};
use crate::{CONFIRMATIONS, Nodes, network_of};

/// How far back a node without an index is searched for a transaction: about a week.
const SEARCHED_BLOCKS: u64 = 1_008;
const BLOCKS_AT_ONCE: u64 = 4;

pub struct BitcoinArchive {
    nodes: Nodes,
    blocks: Blocks,
}

#[derive(Deserialize)]
struct Header {
    height: u64,
    time: u64,
}

async fn header(node: &Node, hash: &str) -> NodeResult<Header> {
    node.call("getblockheader", json!([hash])).await
}

async fn height_of(node: &Node, txid: Txid) -> NodeResult<Option<u64>> {
    #[derive(Deserialize)]
    struct Indexed {
        blockhash: Option<String>,
    }
    if let Some(known) =
        optional(node.call::<Indexed>("getrawtransaction", json!([txid.to_string(), 1])).await)?
    {
        let Some(block) = known.blockhash else { return Ok(None) };
        return Ok(Some(header(node, &block).await?.height));
    }
    let head = node.head().await?;
    for height in (head.saturating_sub(SEARCHED_BLOCKS)..=head).rev() {
        let Some(block) = node.block_hash(height).await? else { continue };
        let params = json!([txid.to_string(), 0, block.to_string()]);
        if optional(
            node.call_within::<IgnoredAny>(BLOCK_TIMEOUT, "getrawtransaction", params).await,
        )?
        .is_some()
        {
            return Ok(Some(height));
        }
    }
    Ok(None)
}

impl BitcoinArchive {
    pub fn new(urls: &[NodeUrl]) -> Self {
        Self { nodes: Nodes::to_read(urls), blocks: Blocks::default() }
    }

    async fn hash_of(&self, height: u64) -> Result<BlockHash> {
        let hash = self.nodes.on_any(|node| node.block_hash(height)).await?;
        hash.ok_or_else(|| Error::NotOnChain(format!("the node lacks block {height}")))
    }
}

#[async_trait]
impl Archive for BitcoinArchive {
    async fn chain_id(&self) -> Result<u64> {
        self.nodes.chain_id().await
    }

    async fn head(&self) -> Result<u64> {
        self.nodes.on_any(|node| node.head()).await
    }

    async fn finalized(&self) -> Result<u64> {
        Ok((self.head().await? + 1).saturating_sub(CONFIRMATIONS))
    }

    async fn time_of(&self, block: u64) -> Result<u64> {
        let hash = self.hash_of(block).await?.to_string();
        Ok(self.nodes.on_any(|node| header(node, &hash)).await?.time)
    }

    async fn find(&self, hash: &Hash, block: Option<u64>) -> Result<Option<(Address, SentTx)>> {
        let Ok(txid) = hash.0.parse::<Txid>() else { return Ok(None) };
        let height = match block {
            Some(block) => Some(block),
            None => self.nodes.on_any(|node| height_of(node, txid)).await?,
        };
        let Some(height) = height else { return Ok(None) };
        let hash = self.hash_of(height).await?;
        let block = self.nodes.on_any(|node| node.block(hash)).await?;
        let Some((position, tx)) =
            (0..).zip(&block.txdata).find(|(_, tx)| tx.compute_txid() == txid)
        else {
            return Ok(None);
        };

        let (network, place) = (
            network_of(self.chain_id().await?).unwrap_or(Network::Testnet),
            Place { block: height, position },
        );
        // A lane's own coin is the last input of either carrier.
        let claimed = tx.input.last().and_then(claimed_script);
        let sender =
            claimed.and_then(|script| bitcoin::Address::from_script(&script, network).ok());
        let sender = Address(sender.map(|sender| sender.to_string()).unwrap_or_default());
        let sent = if sender.0.is_empty() { None } else { self.sent_at(&sender, place).await? };
        Ok(Some((
            sender,
            sent.unwrap_or(SentTx {
                blobs: Vec::new(),
                hash: Hash(txid.to_string()),
                nonce: 0,
                place,
                call: None,
            }),
        )))
    }

    async fn sent_at(&self, sender: &Address, place: Place) -> Result<Option<SentTx>> {
        let owner = Owner::new(sender)?;
        let seen = self.nodes.on_any(|node| self.blocks.read(node, &owner, place.block)).await?;
        Ok(seen.at(place).and_then(Involved::sent))
    }

    async fn walk<'a>(
        &'a self,
        sender: &Address,
        blocks: RangeInclusive<u64>,
        gaps: Gaps,
    ) -> Result<Box<dyn Walk + 'a>> {
        let network = network_of(self.chain_id().await?);
        crate::parse_address(&sender.0, network)
            .map_err(|why| Error::NotOnChain(format!("{sender}: {why} than the node's")))?;
        let (first, last) = blocks.into_inner();
        Ok(Box::new(BitcoinWalk {
            archive: self,
            sender: sender.clone(),
            gaps,
            unread: first..first.max(last + 1),
            last_read: None,
        }))
    }
}

/// Every block is read, since a node keeps no index of addresses.
struct BitcoinWalk<'a> {
    archive: &'a BitcoinArchive,
    sender: Address,
    gaps: Gaps,
    unread: Range<u64>,
    last_read: Option<BlockHash>,
}

#[async_trait]
impl Walk for BitcoinWalk<'_> {
    fn unread(&self) -> Range<u64> {
        self.unread.clone()
    }

    fn is_done(&self) -> bool {
        self.unread.is_empty()
    }

    async fn step(&mut self) -> Result<Vec<SentTx>> {
        let heights = self.unread.start..self.unread.end.min(self.unread.start + BLOCKS_AT_ONCE);
        let (owner, this) = (&Owner::new(&self.sender)?, &*self);
        let read = |node| {
            let blocks = try_join_all(
                heights.clone().map(|height| this.archive.blocks.read(node, owner, height)),
            );
            async move {
                let (blocks, mut last) = (blocks.await?, this.last_read);
                for seen in &blocks {
                    if last.replace(seen.hash).is_some_and(|last| last != seen.parent)
                        && this.gaps == Gaps::Fail
                    {
                        return Err(inconsistent(format!(
                            "it leaves out the block before {}",
                            seen.hash
                        )));
                    }
                }
                Ok((blocks, last))
            }
        };
        let (blocks, last) = self.archive.nodes.on_any(read).await?;
        (self.unread.start, self.last_read) = (heights.end, last);
        Ok(blocks.iter().flat_map(|seen| &seen.involved).filter_map(Involved::sent).collect())
    }

    async fn extend_to(&mut self, last: u64) -> Result<()> {
        self.unread.end = self.unread.end.max(last + 1);
        Ok(())
    }
}
