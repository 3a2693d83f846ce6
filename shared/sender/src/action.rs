use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{BatchId, Carries, Event, Purpose};

/// What a driver is to do. An action that asks a node leaves the answer in the view.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Read every unfinished batch, and bring the lane's record in line with them.
    Reindex,
    /// Apply an event that needs no I/O, such as a part's settlement.
    Record(Event),

    /// Ask what used the key's nonces in these blocks: the nonce of a part, or else the lane's next ones.
    ReadBlocks {
        blocks: RangeInclusive<u64>,
        for_nonce: Option<u64>,
    },
    /// Ask what blob gas costs.
    AskBlobFee,
    /// Ask for a part's receipt, and what final blocks show of its nonce.
    Inspect(BatchId, u64),

    /// Choose jobs from the backlog, and open a batch of them.
    Open,
    /// Claim an open batch's candidates, and fix its bytes.
    Seal(BatchId),
    /// Sign a batch's first unsigned part, on the next nonce.
    Sign(BatchId),
    /// Sign an empty transaction, in a batch of its own.
    SignEmpty(Purpose, u64),
    /// Sign a part again, on the same nonce.
    Replace(BatchId, u64, Replacement),
    /// Store whatever is signed, and only then send the part's newest attempt.
    Broadcast(BatchId, u64),
    /// Mark the jobs of a final batch CONFIRMED.
    Confirm(BatchId),

    Wait(Wait),
}

impl Action {
    /// The batch that it is for, if that exists already.
    pub fn batch(&self) -> Option<BatchId> {
        match self {
            Self::Record(event) => event.batch(),
            Self::Inspect(batch, _)
            | Self::Seal(batch)
            | Self::Sign(batch)
            | Self::Replace(batch, ..)
            | Self::Broadcast(batch, _)
            | Self::Confirm(batch) => Some(*batch),
            _ => None,
        }
    }
}

/// Why a part is signed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// With higher fees.
    Bump,
    /// With more gas, if a fresh estimate gives it more.
    AddGas,
    /// With less of the part, or none of it, since it does not get into a block as it is.
    Displace(Carries),
    /// As a blob transaction if it is a plain one, or the other way round, for a pool that takes only that sort.
    SwitchSort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Someone else is at work on the lane.
    Busy,
    NextBlock,
    MoreJobs,
    /// For something outside the service, which its operator should hear of.
    Blocked(Reason),
}

/// Why a job waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Batching,
    FeeAboveCap,
    BudgetSpent,
    InsufficientFunds,
    NodesUnreachable,
    /// Healthy nodes will not take or run the transaction, and nothing smaller is left to try.
    RefusedByNodes,
    Paused,
    AwaitingInclusion,
    AwaitingFinality,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Batching => "batching",
            Self::FeeAboveCap => "fee_above_cap",
            Self::BudgetSpent => "budget_spent",
            Self::InsufficientFunds => "insufficient_funds",
            Self::NodesUnreachable => "nodes_unreachable",
            Self::RefusedByNodes => "refused_by_nodes",
            Self::Paused => "paused",
            Self::AwaitingInclusion => "awaiting_inclusion",
            Self::AwaitingFinality => "awaiting_finality",
        }
    }
}

impl From<Reason> for Wait {
    fn from(reason: Reason) -> Self {
        Self::Blocked(reason)
    }
}
