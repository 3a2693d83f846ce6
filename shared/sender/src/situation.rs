//! Everything that a decision may depend on, and the questions that several decisions ask of it.

use std::time::Duration;

use l1w_chain::{Wei, Window};
use serde::{Deserialize, Serialize};

use crate::limits::MAX_IN_FLIGHT;
use crate::{Account, ChainView, Content, Lane, Millis};

/// How long an unknown transaction in the pool gets before the lane competes with it.
const FOREIGN_PATIENCE: Window = Window { blocks: 10, seconds: 10 };

/// What one lane may spend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    /// The most for one unit of gas.
    pub fee_cap: Wei,
    /// The most in one UTC day.
    pub daily_budget: Wei,
}

/// What the settings, the operator and the lane's network ask of it.
#[derive(Clone, Debug)]
pub struct Policy {
    pub caps: Caps,
    /// How long a batch that is not full waits for more jobs.
    pub max_wait: Duration,
    /// The most stream bytes in one transaction.
    pub part_bytes: usize,
    pub paused: bool,
    /// The table's identity, if it is a restored copy that has not been recovered.
    pub restored_table: Option<String>,
    pub another_lane_is_halted: bool,
    /// No lane of the network has published before this block.
    pub first_block: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub lane: &'a Lane,
    pub policy: &'a Policy,
    pub view: &'a ChainView,
    pub now: Millis,
}

/// Why a lane takes no new nonce for jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// The chain may hold jobs that the table shows as unpublished.
    NeedsRecovery,
    Paused,
    /// The key has a transaction that the table does not know, and no block has shown yet what it is.
    ForeignTransaction,
}

impl Situation<'_> {
    /// The node's count, raised to what final blocks have shown where that is more.
    pub fn mined_nonce(&self) -> u64 {
        match self.lane.record.account {
            Account::Nonces(_) => self.view.mined_nonce.max(self.lane.record.final_nonce),
            Account::Coins(_) => self.view.mined_nonce,
        }
    }

    pub(crate) fn pending_nonce(&self) -> u64 {
        self.view.pending_nonce.max(self.mined_nonce())
    }

    pub fn in_flight(&self) -> u64 {
        self.lane.record.next_nonce.saturating_sub(self.mined_nonce())
    }

    /// Recovery relies on this limit, so a node's count may tighten it and never widen it.
    pub(crate) fn is_at_limit_in_flight(&self) -> bool {
        self.in_flight().max(self.lane.nonces_unproven()) >= MAX_IN_FLIGHT
    }

    pub(crate) fn blocks_in(&self, window: Window) -> u64 {
        window.at(self.view.block_time)
    }

    /// The size to cut a frame to, if it is too large for the lane's nodes and can be cut that small.
    pub fn cut_for(&self, frame_bytes: usize, smallest: usize) -> Option<usize> {
        let piece = self.lane.record.sizing.limit(self.now).max(smallest);
        (frame_bytes > piece.saturating_add(l1w_format::FRAME_OVERHEAD)).then_some(piece)
    }

    /// The most stream bytes to put in one part now.
    pub fn part_bytes(&self) -> usize {
        self.policy.part_bytes.min(self.lane.record.sizing.limit(self.now))
    }

    pub fn restriction(&self) -> Option<Restriction> {
        let (record, policy) = (&self.lane.record, self.policy);
        if policy.restored_table.is_some() || policy.another_lane_is_halted || record.halt.is_some()
        {
            return Some(Restriction::NeedsRecovery);
        }
        if policy.paused {
            return Some(Restriction::Paused);
        }
        let next = record.next_nonce;
        (self.mined_nonce() > next || self.awaits_foreign_on(next))
            .then_some(Restriction::ForeignTransaction)
    }

    pub fn needs_recovery(&self) -> bool {
        self.restriction() == Some(Restriction::NeedsRecovery)
    }

    /// Whether this may have the lane's next nonce now, if it can be paid for.
    pub fn admits(&self, content: &Content) -> bool {
        let is_allowed = matches!(
            (self.restriction(), content),
            (None, _) | (_, Content::Empty) | (Some(Restriction::Paused), Content::Transfer { .. })
        );
        let has_room = match content {
            // It may be the witness without which no earlier nonce can be proven.
            Content::Empty => self.in_flight() < MAX_IN_FLIGHT,
            _ => !self.is_at_limit_in_flight(),
        };
        is_allowed
            && has_room
            && self.lane.is_consistent()
            && self.mined_nonce() <= self.lane.record.next_nonce
    }

    /// Whether the pool holds an unknown transaction on `nonce` that may yet be mined unaided.
    pub(crate) fn awaits_foreign_on(&self, nonce: u64) -> bool {
        let pending = self.lane.record.nonces().and_then(|nonces| nonces.foreign_pending);
        pending.is_some_and(|(seen, since)| {
            seen == nonce && self.view.head < since + self.blocks_in(FOREIGN_PATIENCE)
        })
    }

    /// No frame that the table has forgotten lies at or before this block, whatever any count says.
    pub(crate) fn proven_clear_block(&self) -> u64 {
        crate::reindex::proven_clear_block(&self.lane.record, self.policy.first_block)
    }
}
