//! Lanes and batches as table items of format 2 and 3 hold them. They are read into today's types, and
//! written in today's format when they next change.

use std::ops::Range;

use l1w_chain::{Cost, Digest, Inclusion, Wei};
use serde::Deserialize;

use crate::{
    Account, Anchors, BatchId, Carries, Coin, CommitTx, CompressionContext, Content,
    ContextCandidate, Envelope, Excluded, ForeignSearch, Funding, Halt, IndexCheck, LaneId, Millis,
    Moments, NonceSearch, NonceState, Role, Sealed, SendState, Signature, Sizing, Spending,
    Tracking, UtxoSet, Witnesses,
};

#[derive(Deserialize)]
pub struct LaneRecord {
    id: LaneId,
    #[serde(default)]
    first_nonce: u64,
    #[serde(default)]
    final_nonce: u64,
    next_nonce: u64,
    passed_over: Vec<Range<u64>>,
    clear_block: u64,
    foreign_search: Option<ForeignSearch>,
    witnesses: Option<Witnesses>,
    stranger: Option<(u64, u64)>,
    purse: UtxoSet,
    ledger: Spending,
    memory: CompressionContext,
    open: Vec<Opened>,
    shrunk: Option<(usize, Millis)>,
    last_seal: Option<(Millis, Role)>,
    last_sealed: Option<BatchId>,
    last_final: Option<Inclusion>,
    halt: Option<Halt>,
    retired: bool,
}

#[derive(Deserialize)]
struct Opened {
    batch: BatchId,
}

impl From<LaneRecord> for crate::LaneRecord {
    fn from(old: LaneRecord) -> Self {
        let account = match old.id.sender.0.starts_with("0x") {
            true => Account::Nonces(NonceState {
                first_nonce: old.first_nonce,
                passed_over: old.passed_over,
                clear_block: old.clear_block,
                foreign_search: old.foreign_search,
                foreign_pending: old.stranger,
                witnesses: old.witnesses,
                ..NonceState::default()
            }),
            false => Account::Coins(old.purse),
        };
        let mut sizing = Sizing::default();
        old.shrunk
            .inspect(|(bytes, at)| sizing.lower_limit(*bytes, old.next_nonce, old.next_nonce, *at));
        // The index did not show open batches.
        let recent = old.open.iter().map(|opened| opened.batch).chain(old.last_sealed).collect();
        Self {
            id: old.id,
            next_nonce: old.next_nonce,
            final_nonce: old.final_nonce,
            account,
            spending: old.ledger,
            sizing,
            context: old.memory,
            index_check: IndexCheck { recent, checksum: None, changed_at: 0 },
            last_seal: old.last_seal,
            last_leader: 0,
            last_final: old.last_final,
            halt: old.halt,
            retired: old.retired,
        }
    }
}

#[derive(Deserialize)]
pub struct Batch {
    id: BatchId,
    lane: LaneId,
    opened_at: Millis,
    phase: Phase,
    candidates: usize,
    candidate_bytes: usize,
    excluded: Vec<Excluded>,
    parts: Vec<Part>,
    wasted: Cost,
    offer: Option<ContextCandidate>,
    anchors: Option<Anchors>,
    gas_unbatched: u64,
    moments: Moments,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    Open,
    Sealed,
    Done,
}

#[derive(Deserialize)]
struct Part {
    cargo: Content,
    progress: Progress,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    Unsigned,
    Live(Box<Live>),
    Final(Inclusion),
}

#[derive(Deserialize)]
struct Live {
    nonce: u64,
    stake: Stake,
    newest: Attempt,
    earlier: Vec<Attempt>,
    clear_block: u64,
    search: Option<NonceSearch>,
    called_used_at: Option<u64>,
    sent: bool,
    mined: Option<Inclusion>,
}

#[derive(Deserialize)]
struct Stake {
    coins: Vec<Coin>,
    spare: Option<Wei>,
    splits: bool,
    prelude_outputs: usize,
    prelude: Option<CommitTx>,
}

#[derive(Deserialize)]
struct Attempt {
    envelope: Envelope,
    signed: Signature,
    displaces: bool,
    worst_cost: Wei,
    signed_at_block: u64,
}

impl From<Batch> for crate::Batch {
    fn from(old: Batch) -> Self {
        let sealed = Sealed {
            excluded: old.excluded,
            parts: old.parts.into_iter().map(Into::into).collect(),
            stream_id: old.id.0,
            wasted: old.wasted,
            context_candidate: old.offer,
            anchors: old.anchors,
            gas_unbatched: old.gas_unbatched,
        };
        Self {
            id: old.id,
            lane: old.lane,
            opened_at: old.opened_at,
            candidates: old.candidates,
            candidate_bytes: old.candidate_bytes,
            leader: 0,
            moments: old.moments,
            phase: match old.phase {
                Phase::Open => crate::Phase::Open,
                Phase::Sealed => crate::Phase::Sealed(sealed),
                Phase::Done => crate::Phase::Done(sealed),
            },
        }
    }
}

impl From<Part> for crate::Part {
    fn from(Part { cargo: content, progress }: Part) -> Self {
        let progress = match progress {
            Progress::Unsigned => crate::Progress::Unsigned,
            Progress::Live(live) => crate::Progress::Signed(live.into_send_state(&content).into()),
            Progress::Final(mined) => crate::Progress::Final(mined),
        };
        Self { content, progress }
    }
}

impl Live {
    fn into_send_state(self, content: &Content) -> SendState {
        let attempt = |old: Attempt| {
            let carries = if old.displaces { Carries::Nothing } else { Carries::All };
            let calldata = match content.reduced_to(carries) {
                Content::Frame(frame) => frame.digest,
                Content::Contract { data, .. } => Digest::of(&data),
                _ => Digest::of(&[]),
            };
            let Attempt { envelope, signed, worst_cost, signed_at_block, .. } = old;
            crate::Attempt { envelope, signed, carries, calldata, worst_cost, signed_at_block }
        };
        let Stake { coins, spare, splits, prelude_outputs: commit_outputs, prelude: commit } =
            self.stake;
        SendState {
            nonce: self.nonce,
            funding: spare.map(|spare| Funding { coins, spare, splits, commit_outputs, commit }),
            newest: attempt(self.newest),
            earlier: self.earlier.into_iter().map(attempt).collect(),
            tracking: Tracking {
                sent: self.sent,
                mined: self.mined,
                called_used_at: self.called_used_at,
                clear_block: self.clear_block,
                search: self.search,
                ..Tracking::default()
            },
        }
    }
}
