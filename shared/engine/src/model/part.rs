use serde::{Deserialize, Serialize};

use super::{Address, Cost, Digest, Hash, Stake, Wei};
use crate::ports::Estimate;

/// What fits one transaction, and how far it has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub cargo: Cargo,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cargo {
    /// Calldata, which is stored under its digest.
    Frame { digest: Digest, size: usize },
    /// A transaction that only uses up a nonce.
    Empty,
    /// A withdrawal of the lane's funds.
    Transfer { to: Address, value: Wei },
    /// A call of a contract. It is signed at once or not at all, since it may come to revert.
    Contract {
        to: Address,
        #[serde(with = "hex")]
        data: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "most parts in memory are live")]
pub enum Progress {
    /// No transaction that carries it can ever be mined.
    Unsigned,
    Live(Live),
    Final(Inclusion),
}

/// A part's one live nonce, with every transaction ever signed for it there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Live {
    pub nonce: u64,
    pub stake: Stake,
    pub newest: Attempt,
    /// They are never sent again, so their signatures are not kept.
    pub earlier: Vec<Attempt>,
    /// The search for what used the nonce starts after this block, which was final before the first
    /// attempt was signed.
    pub clear_block: u64,
    pub search: Option<NonceSearch>,
    /// The latest block when a node first called the nonce used, while none showed an attempt mined.
    pub called_used_at: Option<u64>,
    /// Whether a node has taken it.
    pub sent: bool,
    /// Where it was last seen; not final.
    pub mined: Option<Inclusion>,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub envelope: Envelope,
    pub signed: Signed,
    /// An empty transaction that takes the nonce from a part which no node accepts.
    pub displaces: bool,
    /// The most that it can cost, a rollup's L1 fee included.
    pub worst_cost: Wei,
    pub signed_at_block: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub nonce: u64,
    pub gas_limit: u64,
    pub fees: Fees,
}

/// Prices for gas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fees {
    pub max_fee: Wei,
    pub tip: Wei,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    pub hash: Hash,
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
}

/// A transaction in a block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inclusion {
    pub tx_hash: Hash,
    pub block: u64,
    pub block_hash: Hash,
    pub position: u64,
    pub cost: Cost,
    pub succeeded: bool,
}

impl Cargo {
    pub fn frame(calldata: &[u8]) -> Self {
        Self::Frame { digest: Digest::of(calldata), size: calldata.len() }
    }

    pub fn value(&self) -> Wei {
        match self {
            Self::Transfer { value, .. } => *value,
            Self::Frame { .. } | Self::Empty | Self::Contract { .. } => 0,
        }
    }
}

impl Attempt {
    /// The one that it was signed with.
    pub(crate) fn estimate(&self) -> Estimate {
        let Envelope { gas_limit: gas, fees, .. } = self.envelope;
        let for_gas = fees.max_fee.saturating_mul(gas.into());
        Estimate {
            gas,
            gas_per_price: 1,
            margin: 0,
            surcharge: self.worst_cost.saturating_sub(for_gas),
        }
    }
}

impl Part {
    pub fn unsigned(cargo: Cargo) -> Self {
        Self { cargo, progress: Progress::Unsigned }
    }

    pub fn live(&self) -> Option<&Live> {
        match &self.progress {
            Progress::Live(live) => Some(live),
            Progress::Unsigned | Progress::Final(_) => None,
        }
    }

    /// The transaction that carries it and its block, once a node has it.
    pub(crate) fn whereabouts(&self) -> Option<(&Hash, Option<u64>)> {
        match &self.progress {
            Progress::Final(mined) => Some((&mined.tx_hash, Some(mined.block))),
            Progress::Live(live) if live.sent && !live.newest.displaces => {
                Some(match &live.mined {
                    Some(mined) => (&mined.tx_hash, Some(mined.block)),
                    None => (&live.newest.signed.hash, None),
                })
            }
            Progress::Live(_) | Progress::Unsigned => None,
        }
    }

    pub fn finalized(&self) -> Option<&Inclusion> {
        match &self.progress {
            Progress::Final(inclusion) => Some(inclusion),
            Progress::Unsigned | Progress::Live(_) => None,
        }
    }
}

impl Live {
    pub fn new(attempt: Attempt, stake: Stake, clear_block: u64) -> Self {
        let nonce = attempt.envelope.nonce;
        Self {
            nonce,
            stake,
            newest: attempt,
            earlier: Vec::new(),
            clear_block,
            search: None,
            called_used_at: None,
            sent: false,
            mined: None,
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

    /// What the budget holds for it: any one attempt may be the one that is mined.
    pub fn reserved(&self) -> Wei {
        self.attempts().map(|attempt| attempt.worst_cost).max().unwrap_or_default()
    }
}
