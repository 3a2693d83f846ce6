use l1w_chain::{Hash, Inclusion, Wei};

use crate::{
    Account, Attempt, Batch, BatchId, Carries, ContextCandidate, Frame, Millis, Role, Sealed,
    SendState, Tracking,
};

/// A change to what is stored of a lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The batches in hand are all there are.
    Reindexed(Option<Restore>),
    /// The key has published a frame that the table does not know: take no more jobs until recovery.
    Halted {
        after_block: Option<u64>,
        lost_nonce: Option<u64>,
    },
    /// Blocks have shown more of the key's coins, or of nonces that others have used.
    AccountRead {
        before: Box<(Account, u64)>,
        account: Account,
        next_nonce: u64,
    },
    /// Nodes run a transaction of this size, and not a larger one.
    SizeLimited(usize),
    /// Recovery must use up the nonces below `below`; others have used those below `used`.
    RecoveryAdvanced {
        head: u64,
        below: u64,
        used: u64,
    },
    Resumed,
    Retired,
    Unretired,
    /// A new batch: open with candidates, or sealed with transactions of the lane's own.
    Added {
        batch: Box<Batch>,
        last_seal: Option<(Millis, Role)>,
    },
    Batch(BatchId, BatchEvent),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BatchEvent {
    /// With no parts if every candidate went elsewhere.
    Sealed {
        sealed: Box<Sealed>,
        by: Role,
        context: Option<ContextUse>,
    },
    /// The first unsigned part is cut after so many bytes.
    Split(usize),
    /// The batch's blobs are unsigned, and these frames take their place.
    MovedToCalldata(Vec<Frame>),
    /// The first unsigned part has its first attempt.
    Signed {
        send: Box<SendState>,
        purpose: Purpose,
        daily_budget: Wei,
    },
    Replaced {
        attempt: Box<Attempt>,
        daily_budget: Wei,
    },
    Tracked(u64, Box<Tracking>),
    Settled(u64, Outcome),
    /// It is final, and retention has been applied to it.
    Confirmed,
    /// Recovery gives up on its unsigned parts, so that it sheds the jobs which were found on chain.
    Reopened,
    /// Recovery gives up on its unsigned parts, which carry no jobs.
    Abandoned,
}

/// What mending a lane in a restored table needs to know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restore {
    /// The table's identity.
    pub table: String,
    /// The record's own, or what the chain shows for a record of a format that had none.
    pub final_nonce: u64,
    /// The transactions of the batches that were confirmed last, which the record may not know to be settled.
    pub lately_confirmed: Vec<Hash>,
}

/// What a nonce is taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Work,
    /// To use up a nonce that the lane passed over, and that a reorganisation has freed.
    GapFiller,
    /// So that a final block shows whether anything used an earlier nonce.
    Witness,
}

/// How a batch fared with the lane's compression context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextUse {
    /// The stored copies of this generation are gone, or context is switched off.
    Unavailable {
        generation: u64,
    },
    Compressed {
        candidate: ContextCandidate,
        weight: u64,
        order: u8,
    },
}

/// What the final chain did with a part's nonce.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A transaction that carries so much of the part landed on it.
    Landed(Inclusion, Carries),
    /// Something else used it. `forfeit` is what a commit transaction that landed has cost.
    Lost { to_unknown_frame: bool, forfeit: Wei },
}

impl Event {
    pub fn batch(&self) -> Option<BatchId> {
        match self {
            Self::Added { batch, .. } => Some(batch.id),
            Self::Batch(id, _) => Some(*id),
            _ => None,
        }
    }
}
