use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{BatchId, Inclusion, LaneId, Millis, Purse, Reason, Record};
use crate::rules::{Ledger, Memory};

/// A key's nonce counter and budget. Every signature is stored in one write with this record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneRecord {
    pub id: LaneId,
    /// The key had used the nonces below this before the lane began.
    #[serde(default)]
    pub first_nonce: u64,
    /// Final blocks have shown that the nonces below this are used.
    #[serde(default)]
    pub final_nonce: u64,
    pub next_nonce: u64,
    /// Nonces below `next_nonce` that the lane passed over, since others had used them. A
    /// reorganisation can turn them into a gap.
    pub passed_over: Vec<Range<u64>>,
    /// By the nodes' counts, no block up to this one, which is final, uses `next_nonce`.
    pub clear_block: u64,
    pub foreign_search: Option<ForeignSearch>,
    /// None again once all the lane's transactions are final.
    pub witnesses: Option<Witnesses>,
    /// The nonce of an unknown transaction in the pool, and the block at which it was noticed.
    pub stranger: Option<(u64, u64)>,
    pub purse: Purse,
    pub ledger: Ledger,
    pub memory: Memory,
    /// The open batches. There is one at a time, so that workers do not compete for jobs.
    pub open: Vec<Opened>,
    /// Parts of sealed batches that await a signature. They go before new batches.
    pub unsigned: usize,
    /// Half the size of the last part that no node took, and when that was.
    pub shrunk: Option<(usize, Millis)>,
    pub last_seal: Option<(Millis, Role)>,
    /// The batch of that seal, which the index may not show yet.
    pub last_sealed: Option<BatchId>,
    pub last_final: Option<Inclusion>,
    pub halt: Option<Halt>,
    /// It opens no more batches, so it may leave the settings.
    pub retired: bool,
}

/// The search for whatever used `next_nonce`, while a node's count is past that.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opened {
    pub batch: BatchId,
    pub at: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Worker,
    Reconciler,
}

/// The key has published frames that this table does not know. Only recovery lifts it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    /// Unknown frames lie after this block, at or past `from_nonce` or on one of `lost_nonces`.
    pub after_block: u64,
    pub from_nonce: u64,
    pub lost_nonces: BTreeSet<u64>,
    /// Recovery uses up the nonces below this, on which forgotten transactions may yet land.
    pub fence: Option<u64>,
    /// The latest block when recovery began. All that was forgotten was signed by then.
    pub fenced_at: Option<u64>,
}

impl LaneRecord {
    pub fn key_of(id: &LaneId) -> String {
        format!("lane#{id}")
    }

    pub(crate) fn new(id: LaneId, first_nonce: u64, clear_block: u64) -> Self {
        let mut lane = Self {
            id,
            first_nonce,
            final_nonce: 0,
            next_nonce: 0,
            passed_over: Vec::new(),
            clear_block,
            foreign_search: None,
            witnesses: None,
            stranger: None,
            purse: Purse::default(),
            ledger: Ledger::default(),
            memory: Memory::default(),
            open: Vec::new(),
            unsigned: 0,
            shrunk: None,
            last_seal: None,
            last_sealed: None,
            last_final: None,
            halt: None,
            retired: false,
        };
        lane.pass_over_to(first_nonce);
        lane
    }

    /// A reservation stands for each transaction that is not final, whatever the index shows.
    pub fn is_at_rest(&self) -> bool {
        self.ledger.reserved == 0 && self.unsigned == 0 && self.open.is_empty()
    }

    /// Whether final blocks have shown every nonce below `next_nonce` to be used.
    pub fn is_all_final(&self) -> bool {
        self.ledger.reserved == 0 && self.passed_over.is_empty()
    }

    /// Whether a transaction of the lane's own, on a later nonce than this, has yet to become final.
    pub(crate) fn awaits_later_than(&self, nonce: u64) -> bool {
        !(self.final_nonce.max(nonce + 1)..self.next_nonce).all(|later| self.has_passed_over(later))
    }

    pub(crate) fn pass_over_to(&mut self, nonce: u64) {
        if nonce > self.next_nonce {
            self.passed_over.push(self.next_nonce..nonce);
            self.next_nonce = nonce;
        }
    }

    pub(crate) fn has_passed_over(&self, nonce: u64) -> bool {
        self.passed_over.iter().any(|range| range.contains(&nonce))
    }

    /// Forgets the passed-over nonces in `taken`.
    pub(crate) fn reclaim(&mut self, taken: Range<u64>) {
        let around = |range: &Range<u64>| {
            [range.start..range.end.min(taken.start), range.start.max(taken.end)..range.end]
        };
        let rest = self.passed_over.iter().flat_map(around);
        self.passed_over = rest.filter(|range| !range.is_empty()).collect();
    }

    pub(crate) fn halt(&mut self) -> &mut Halt {
        self.halt.get_or_insert(Halt {
            after_block: self.clear_block,
            from_nonce: self.next_nonce,
            lost_nonces: BTreeSet::new(),
            fence: None,
            fenced_at: None,
        })
    }
}

impl Record for LaneRecord {
    fn key(&self) -> String {
        Self::key_of(&self.id)
    }
}

/// Why a lane last could not send. It informs status reads and decides nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneReport {
    pub id: LaneId,
    pub blocked: Option<Reason>,
}

impl LaneReport {
    pub fn key_of(id: &LaneId) -> String {
        format!("report#{id}")
    }
}

impl Record for LaneReport {
    fn key(&self) -> String {
        Self::key_of(&self.id)
    }
}
