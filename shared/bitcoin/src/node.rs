//! Typed calls to one Bitcoin Core node. None needs its wallet or its index of transactions.

use std::ops::Deref;
use std::time::Duration;

use async_trait::async_trait;
use bitcoin::{Block, BlockHash, Network, OutPoint, ScriptBuf, Txid};
use l1w_chain::{Address, Wei};
use l1w_rpc::{BLOCK_TIMEOUT, Dialect, NodeError, NodeResult, Rpc, optional};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::chain_id;

/// The blocks within which an estimate aims to be mined.
const TARGET_BLOCKS: u64 = 3;
/// For a node that has seen too few transactions to estimate.
const FALLBACK_PRICE: Wei = 1_000;
/// What nodes that do not say their limit allow.
const OLD_OP_RETURN_BYTES: usize = 83;

/// Mainnet has checked witnesses since 24 August 2017, and other networks from their start.
const SEGWIT_TIME: u32 = 1_503_619_200;

pub struct Node(Rpc);

pub type Nodes = l1w_rpc::Nodes<Node>;

/// An amount as Core writes it, in bitcoins. All that exist fit a double exactly, in satoshis.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Bitcoins(f64);

impl Bitcoins {
    pub fn satoshis(self) -> Wei {
        (self.0 * 1e8).round() as Wei
    }
}

#[derive(Deserialize)]
struct PoolInfo {
    mempoolminfee: Bitcoins,
    maxdatacarriersize: Option<usize>,
}

#[derive(Deserialize)]
pub struct Unspent {
    pub txid: String,
    pub vout: u32,
    pub amount: Bitcoins,
    pub height: u64,
    #[serde(default)]
    pub coinbase: bool,
}

#[derive(Deserialize)]
struct Described {
    fee: Option<Bitcoins>,
    vin: Vec<DescribedInput>,
}

#[derive(Deserialize)]
struct DescribedInput {
    prevout: Option<Prevout>,
}

#[derive(Deserialize)]
struct Prevout {
    #[serde(rename = "scriptPubKey")]
    script: Script,
}

#[derive(Deserialize)]
struct Script {
    #[serde(with = "hex")]
    hex: Vec<u8>,
}

pub fn inconsistent(what: impl ToString) -> NodeError {
    NodeError::Inconsistent(what.to_string())
}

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
        #[derive(Deserialize)]
        struct Info {
            chain: String,
            blocks: u64,
        }
        let info: Info = self.call_within(timeout, "getblockchaininfo", json!([])).await?;
        let network = Network::from_core_arg(&info.chain)
            .map_err(|_| inconsistent("its chain is unknown"))?;
        Ok((chain_id(network), info.blocks))
    }
}

impl Node {
    pub async fn head(&self) -> NodeResult<u64> {
        self.call("getblockcount", json!([])).await
    }

    pub async fn block_hash(&self, height: u64) -> NodeResult<Option<BlockHash>> {
        let hash = optional(self.call::<String>("getblockhash", json!([height])).await)?;
        hash.map(|hash| hash.parse().map_err(|_| inconsistent("a block's hash is malformed")))
            .transpose()
    }

    /// Checked against its hash, so that no transaction is left out or altered.
    pub async fn block(&self, hash: BlockHash) -> NodeResult<Block> {
        let text: String =
            self.call_within(BLOCK_TIMEOUT, "getblock", json!([hash.to_string(), 0])).await?;
        let block = hex::decode(text)
            .ok()
            .and_then(|bytes| bitcoin::consensus::deserialize::<Block>(&bytes).ok());
        let whole = |block: &Block| {
            block.block_hash() == hash
                && block.check_merkle_root()
                && (block.header.time < SEGWIT_TIME || block.check_witness_commitment())
        };
        block.filter(whole).ok_or_else(|| {
            inconsistent(format!("it leaves out or alters a transaction of block {hash}"))
        })
    }

    /// A mined transaction's fee, and the script of each coin that it spends.
    pub async fn spent_by(
        &self,
        txid: Txid,
        block: BlockHash,
    ) -> NodeResult<(Wei, Vec<ScriptBuf>)> {
        let params = json!([txid.to_string(), 2, block.to_string()]);
        let tx: Described = self.call_within(BLOCK_TIMEOUT, "getrawtransaction", params).await?;
        let scripts = tx.vin.into_iter().map(|input| Some(input.prevout?.script.hex.into()));
        let known = tx.fee.map(Bitcoins::satoshis).zip(scripts.collect());
        known.ok_or_else(|| inconsistent(format!("it cannot say what {txid} spends")))
    }

    /// In blocks, or with `pooled` in its pool too.
    pub async fn is_unspent(&self, coin: OutPoint, pooled: bool) -> NodeResult<bool> {
        let params = json!([coin.txid.to_string(), coin.vout, pooled]);
        Ok(self.call::<Option<IgnoredAny>>("gettxout", params).await?.is_some())
    }

    /// The going rate, in satoshis for 1,000 vbytes.
    pub async fn price(&self) -> NodeResult<Wei> {
        #[derive(Deserialize)]
        struct Estimate {
            feerate: Option<Bitcoins>,
        }
        let estimate = async {
            optional(
                self.call::<Estimate>("estimatesmartfee", json!([TARGET_BLOCKS, "economical"]))
                    .await,
            )
        };
        let (estimate, pool) =
            futures::try_join!(estimate, self.call::<PoolInfo>("getmempoolinfo", json!([])))?;
        let estimate = estimate
            .and_then(|estimate| estimate.feerate)
            .map_or(FALLBACK_PRICE, Bitcoins::satoshis);
        Ok(estimate.max(pool.mempoolminfee.satoshis()))
    }

    /// The longest OP_RETURN script that it relays.
    pub async fn op_return_bytes(&self) -> NodeResult<usize> {
        let pool: PoolInfo = self.call("getmempoolinfo", json!([])).await?;
        Ok(pool.maxdatacarriersize.unwrap_or(OLD_OP_RETURN_BYTES))
    }

    /// It reads every unspent coin of the chain, which on mainnet takes minutes.
    pub async fn scan(&self, address: &Address, patience: Duration) -> NodeResult<Vec<Unspent>> {
        #[derive(Deserialize)]
        struct Scan {
            unspents: Vec<Unspent>,
        }
        let params = json!(["start", [format!("addr({address})")]]);
        Ok(self.call_within::<Scan>(patience, "scantxoutset", params).await?.unspents)
    }
}
