use std::ops::Range;

use l1w_chain::{Address, Carrier, Digest, Hash, Inclusion, Wei};
use serde::{Deserialize, Serialize};

use super::Funding;

/// What goes in one transaction, and how far it has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub content: Content,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Frame(Frame),
    /// A whole batch, in blobs. It is never cut.
    Blobs(Blobs),
    /// A transaction that only uses up a nonce.
    Empty,
    /// A withdrawal of the lane's funds.
    Transfer {
        to: Address,
        value: Wei,
    },
    /// A call of a contract. It is signed at once or not at all, since it may come to revert.
    Contract {
        to: Address,
        #[serde(with = "hex")]
        data: Vec<u8>,
    },
}

/// Calldata that is stored under its digest, or a slice of it that goes out as a frame of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub digest: Digest,
    pub size: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice: Option<Range<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blobs {
    /// Of its payloads.
    pub root: Digest,
    /// The versioned hashes, under which the blobs are stored.
    pub hashes: Vec<Digest>,
    /// What the batch would need as calldata.
    pub calldata_gas: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// No transaction that carries the part can ever be mined.
    Unsigned,
    Signed(Box<SendState>),
    Final(Inclusion),
}

/// A part's one nonce, with every transaction ever signed for it there. At most one of them can land.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendState {
    pub nonce: u64,
    /// The coins that all attempts spend. None where the account's balance pays.
    pub funding: Option<Funding>,
    pub newest: Attempt,
    /// These are never sent again, so their signatures are not kept.
    pub earlier: Vec<Attempt>,
    pub tracking: Tracking,
}

/// What nodes have shown of a signed part so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracking {
    /// Whether a node has accepted any attempt.
    pub sent: bool,
    /// The latest block when the part came into a pool late: after an outage, or out of a block that was
    /// reorganised away. It is not to blame for the time before.
    pub pooled_at: Option<u64>,
    /// The block in which an attempt was last seen, which is not yet known to be final.
    pub mined: Option<Inclusion>,
    /// The block since which the part has been first in line, at the market's price, and overdue.
    pub stalled_since: Option<u64>,
    /// The latest block when a node first called the nonce used, while none showed an attempt mined.
    pub called_used_at: Option<u64>,
    /// The search for what used the nonce starts after this block, which was final before the first
    /// attempt was signed.
    pub clear_block: u64,
    pub search: Option<NonceSearch>,
    /// Nodes last refused the whole part because they hold the key's transactions of the other sort.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_kept_out: bool,
}

/// What the final blocks from a part's `clear_block` up to `block` have shown of its nonce.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NonceSearch {
    pub block: u64,
    pub block_hash: Hash,
    /// Each block's transactions were checked against its header.
    pub is_complete: bool,
    /// A transaction with an earlier nonce, so this one was not used before the search's start.
    pub saw_earlier_nonce: bool,
    /// An EIP-7702 authorization, which uses a nonce without a transaction of the key.
    pub saw_authorization: bool,
}

/// One signed transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub envelope: Envelope,
    pub signed: Signature,
    pub carries: Carries,
    /// Identifies the calldata on chain, also after the stored frame has expired.
    pub calldata: Digest,
    /// The most that it can cost, a rollup's L1 fee included.
    pub worst_cost: Wei,
    pub signed_at_block: u64,
}

/// How much of its part an attempt holds. Anything less than all displaces a part that nodes refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Carries {
    All,
    /// So many of the frame's first bytes.
    First(usize),
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub nonce: u64,
    pub gas_limit: u64,
    pub fees: Fees,
    /// Only a blob transaction has this. If it carries no batch in blobs, it has one blob of zeros.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blobs: Option<BlobOffer>,
}

/// So many blobs, and the most that is paid for one unit of their gas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobOffer {
    pub count: usize,
    pub max_fee: Wei,
}

/// Prices for gas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fees {
    pub max_fee: Wei,
    pub tip: Wei,
}

/// What a transaction needs beside its content to be rebuilt, and the hash that it must then have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub hash: Hash,
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
}

impl Frame {
    pub fn of(calldata: &[u8]) -> Self {
        Self { digest: Digest::of(calldata), size: calldata.len(), slice: None }
    }

    fn range(&self) -> Range<usize> {
        self.slice.clone().unwrap_or(0..self.size)
    }

    pub fn bytes(&self) -> usize {
        self.range().len()
    }

    /// The first `bytes`, and the rest.
    pub fn split_at(&self, bytes: usize) -> [Self; 2] {
        let Range { start, end } = self.range();
        [start..start + bytes, start + bytes..end]
            .map(|slice| Self { slice: Some(slice), ..self.clone() })
    }
}

impl Content {
    pub fn frame(&self) -> Option<&Frame> {
        match self {
            Self::Frame(frame) => Some(frame),
            Self::Blobs(_) | Self::Empty | Self::Transfer { .. } | Self::Contract { .. } => None,
        }
    }

    pub fn blobs(&self) -> Option<&Blobs> {
        match self {
            Self::Blobs(blobs) => Some(blobs),
            Self::Frame(_) | Self::Empty | Self::Transfer { .. } | Self::Contract { .. } => None,
        }
    }

    pub fn holds_jobs(&self) -> bool {
        matches!(self, Self::Frame(_) | Self::Blobs(_))
    }

    pub fn value(&self) -> Wei {
        match self {
            Self::Transfer { value, .. } => *value,
            Self::Frame(_) | Self::Blobs(_) | Self::Empty | Self::Contract { .. } => 0,
        }
    }

    /// What an attempt that carries so much of this holds.
    pub fn reduced_to(&self, carries: Carries) -> Self {
        match (self, carries) {
            (_, Carries::Nothing) => Self::Empty,
            (Self::Frame(frame), Carries::First(bytes)) => {
                let [first, _] = frame.split_at(bytes);
                Self::Frame(first)
            }
            _ => self.clone(),
        }
    }
}

impl Part {
    pub fn unsigned(content: Content) -> Self {
        Self { content, progress: Progress::Unsigned }
    }

    pub fn is_unsigned(&self) -> bool {
        self.progress == Progress::Unsigned
    }

    pub fn send_state(&self) -> Option<&SendState> {
        match &self.progress {
            Progress::Signed(send) => Some(send),
            Progress::Unsigned | Progress::Final(_) => None,
        }
    }

    pub fn finalized(&self) -> Option<&Inclusion> {
        match &self.progress {
            Progress::Final(inclusion) => Some(inclusion),
            Progress::Unsigned | Progress::Signed(_) => None,
        }
    }

    /// None while it is unsigned, and on Bitcoin for a part that an earlier release settled.
    pub fn carrier(&self) -> Option<Carrier> {
        match (&self.progress, &self.content) {
            (Progress::Unsigned, _) => None,
            (_, Content::Blobs(_)) => Some(Carrier::Blob),
            (Progress::Signed(send), _) => Some(match &send.funding {
                None => Carrier::Calldata,
                Some(funding) if funding.commit_outputs == 0 => Carrier::OpReturn,
                Some(_) => Carrier::DataDrop,
            }),
            (Progress::Final(mined), _) => mined.carrier.or(mined.tx_hash.usual_carrier()),
        }
    }

    /// The transaction that carries all of it, and that one's block, once a node has it.
    pub fn whereabouts(&self) -> Option<(&Hash, Option<u64>)> {
        let send = match &self.progress {
            Progress::Unsigned => return None,
            Progress::Final(mined) => return Some((&mined.tx_hash, Some(mined.block))),
            Progress::Signed(send) => send,
        };
        let mined = send.tracking.mined.as_ref();
        let attempt = mined.and_then(|mined| send.attempt(&mined.tx_hash)).unwrap_or(&send.newest);
        (send.tracking.sent && attempt.carries == Carries::All)
            .then(|| (&attempt.signed.hash, mined.map(|mined| mined.block)))
    }
}

impl Attempt {
    pub fn has_blobs(&self) -> bool {
        self.envelope.blobs.is_some()
    }
}

impl SendState {
    /// `clear_block` is the latest final block.
    pub fn new(attempt: Attempt, funding: Option<Funding>, clear_block: u64) -> Self {
        Self {
            nonce: attempt.envelope.nonce,
            funding,
            newest: attempt,
            earlier: Vec::new(),
            tracking: Tracking { clear_block, ..Tracking::default() },
        }
    }

    pub(crate) fn replace_with(&mut self, attempt: Attempt) {
        let mut earlier = std::mem::replace(&mut self.newest, attempt);
        earlier.signed.signature.clear();
        self.earlier.push(earlier);
    }

    /// Newest first.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        std::iter::once(&self.newest).chain(self.earlier.iter().rev())
    }

    pub fn attempt(&self, hash: &Hash) -> Option<&Attempt> {
        self.attempts().find(|attempt| attempt.signed.hash == *hash)
    }

    pub fn hashes(&self) -> Vec<Hash> {
        self.attempts().map(|attempt| attempt.signed.hash.clone()).collect()
    }

    /// What the budget holds for the part, since any one attempt may be the one that is mined.
    pub fn reserved(&self) -> Wei {
        self.attempts().map(|attempt| attempt.worst_cost).max().unwrap_or_default()
    }
}
