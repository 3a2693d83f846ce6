//! The words that readers and writers of a chain share. This crate does no I/O.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
pub use l1w_format::Carrier;
use l1w_format::Place;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// An amount of the chain's smallest unit.
pub type Wei = u128;

/// Why a chain could not be read. No variant holds a payload or a node's URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no node answered: {0}")]
    Nodes(String),
    #[error("{0}")]
    NotOnChain(String),
    #[error("{0} is not an address of this chain")]
    NotAnAddress(Address),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An account, as its chain writes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address(pub String);

/// The hash of a transaction or block, as its chain writes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(pub String);

impl Hash {
    /// How this transaction holds a frame, unless it has blobs. None on Bitcoin, which has two ways.
    pub fn usual_carrier(&self) -> Option<Carrier> {
        self.0.starts_with("0x").then_some(Carrier::Calldata)
    }
}

/// A SHA-256 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Its first bytes, for a shorter id or checksum.
    pub fn prefix<const N: usize>(self) -> [u8; N] {
        std::array::from_fn(|at| self.0[at])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// What a transaction does.
#[derive(Clone, PartialEq, Eq)]
pub struct Call {
    pub to: Address,
    pub value: Wei,
    pub data: Bytes,
}

/// A mined transaction of one sender.
#[derive(Clone)]
pub struct SentTx {
    pub hash: Hash,
    /// 0 on a chain whose transactions name none.
    pub nonce: u64,
    pub place: Place,
    /// None if it creates a contract.
    pub call: Option<Call>,
    /// The versioned hashes of its blobs.
    pub blobs: Vec<Digest>,
}

impl SentTx {
    /// Its calldata, if readers take it for a frame of `sender`.
    pub fn frame(&self, sender: &Address) -> Option<&Bytes> {
        let call = self.call.as_ref().filter(|call| call.to == *sender)?;
        l1w_format::is_frame(&call.data).then_some(&call.data)
    }
}

/// A transaction's receipt: where it is, and what it cost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inclusion {
    pub tx_hash: Hash,
    pub block: u64,
    pub block_hash: Hash,
    pub position: u64,
    pub cost: Cost,
    pub succeeded: bool,
    /// How a Bitcoin transaction holds its frame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carrier: Option<Carrier>,
}

impl Inclusion {
    pub fn place(&self) -> Place {
        Place { block: self.block, position: self.position }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub gas: u64,
    #[serde(default)]
    pub blob_gas: u64,
    /// For both.
    pub fee: Wei,
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |total, cost| Self {
            gas: total.gas.saturating_add(cost.gas),
            blob_gas: total.blob_gas.saturating_add(cost.blob_gas),
            fee: total.fee.saturating_add(cost.fee),
        })
    }
}

/// What to make of a nonce that is used although the node shows nothing that used it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gaps {
    Fail,
    Ignore,
}

/// How many of a network's nodes are asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    FirstToAnswer,
    EveryNode,
}

/// A stretch of a chain that is at least so many blocks and so many seconds long. Blocks come minutes apart
/// on some chains and several a second on others, so neither measure will do alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub blocks: u64,
    pub seconds: u64,
}

impl Window {
    pub const NONE: Self = Self { blocks: 0, seconds: 0 };
    /// How far apart the parts of one batch are looked for. A part may wait for another's finality.
    pub const BATCH_SPAN: Self = Self { blocks: 256, seconds: 3_000 };

    /// Its length in blocks. A block time of zero is one that is not known.
    pub fn at(self, block_time: Duration) -> u64 {
        let by_time = (u128::from(self.seconds) * 1_000).checked_div(block_time.as_millis());
        self.blocks.max(by_time.map_or(0, |blocks| blocks as u64))
    }
}

/// The mean time between so many blocks, over so many seconds. None if that is too little to tell, since
/// timestamps are in whole seconds.
pub fn mean_block_time(blocks: u64, seconds: u64) -> Option<Duration> {
    let blocks = u32::try_from(blocks).ok().filter(|blocks| *blocks >= 16 && seconds >= 16)?;
    Some(
        (Duration::from_secs(seconds) / blocks)
            .clamp(Duration::from_millis(10), Duration::from_secs(3_600)),
    )
}
