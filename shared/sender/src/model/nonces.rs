use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// What a lane knows of the nonces that something else has used, or may have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NonceState {
    /// The key had used the nonces below this before the lane began.
    pub first_nonce: u64,
    /// Nonces that the lane skipped, since others had used them in blocks that are not final. A
    /// reorganisation can turn them into a gap.
    pub passed_over: Vec<Range<u64>>,
    /// By the nodes' counts, no block up to this one, which is final, uses the lane's next nonce.
    pub clear_block: u64,
    pub foreign_search: Option<ForeignSearch>,
    /// The nonce of an unknown transaction in the pool, and the block at which it was noticed.
    pub foreign_pending: Option<(u64, u64)>,
    /// None again once all the lane's transactions are final.
    pub witnesses: Option<Witnesses>,
    /// The unsettled nonces whose newest attempt is a blob transaction.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub with_blobs: BTreeSet<u64>,
}

/// The search for whatever used the lane's next nonce, while a node's count is past that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignSearch {
    /// The count that began it, and the latest block at that time.
    pub count: u64,
    pub counted_at: u64,
    pub read_to: u64,
    /// Recent blocks did not explain the count, so it has begun again from further back.
    pub is_thorough: bool,
}

/// Empty transactions that the lane sent so that a block would show what became of an earlier nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witnesses {
    pub count: u32,
    pub last_signed_at_block: u64,
}

impl NonceState {
    pub(crate) fn has_passed_over(&self, nonce: u64) -> bool {
        self.passed_over.iter().any(|range| range.contains(&nonce))
    }

    pub(crate) fn pass_over(&mut self, nonces: Range<u64>) {
        match self.passed_over.last_mut() {
            _ if nonces.is_empty() => {}
            Some(last) if last.end == nonces.start => last.end = nonces.end,
            _ => self.passed_over.push(nonces),
        }
    }

    /// Forgets the passed-over nonces in `taken`.
    pub(crate) fn reclaim(&mut self, taken: Range<u64>) {
        let around = |range: &Range<u64>| {
            [range.start..range.end.min(taken.start), range.start.max(taken.end)..range.end]
        };
        let rest = self.passed_over.iter().flat_map(around);
        self.passed_over = rest.filter(|range| !range.is_empty()).collect();
    }
}
