//! A lane, its chain and the time, which each scenario changes a little.

use std::collections::BTreeMap;
use std::time::Duration;

use l1w_chain::{Address, Call, Cost, Digest, Hash, Inclusion, SentTx};
use l1w_format::Place;
use l1w_sender::*;
use uuid::Uuid;

pub const BATCH: BatchId = BatchId(Uuid::from_u128(1));
pub const OTHER_BATCH: BatchId = BatchId(Uuid::from_u128(2));
/// The lane's first nonce, and the latest block when a scenario begins.
pub const NONCE: u64 = 5;
pub const HEAD: u64 = 100;
pub const BUDGET: u128 = 1_000;

pub struct Scene {
    pub lane: Lane,
    pub policy: Policy,
    pub view: ChainView,
    pub now: Millis,
}

pub fn frame_bytes(size: usize) -> Vec<u8> {
    l1w_format::Frame::Whole(&vec![7; size - 5]).to_calldata()
}

pub fn attempt(
    nonce: u64,
    name: &str,
    carries: Carries,
    calldata: &[u8],
    at_block: u64,
) -> Attempt {
    Attempt {
        envelope: Envelope {
            nonce,
            gas_limit: 10,
            fees: Fees { max_fee: 21, tip: 1 },
            blobs: None,
        },
        signed: Signature { hash: Hash(name.into()), signature: Vec::new() },
        carries,
        calldata: Digest::of(calldata),
        worst_cost: 210,
        signed_at_block: at_block,
    }
}

pub fn mined(name: &str, block: u64) -> Inclusion {
    let (tx_hash, block_hash, cost) =
        (Hash(name.into()), Hash("block".into()), Cost { gas: 10, blob_gas: 0, fee: 110 });
    Inclusion { tx_hash, block, block_hash, position: 0, cost, succeeded: true, carrier: None }
}

/// A transaction of the lane's key to itself.
pub fn sent(nonce: u64, data: &[u8]) -> SentTx {
    let call = Call { to: Address("0xlane".into()), value: 0, data: data.to_vec().into() };
    SentTx {
        blobs: Vec::new(),
        hash: Hash("other".into()),
        nonce,
        place: Place { block: HEAD, position: 0 },
        call: Some(call),
    }
}

pub fn signing(batch: BatchId, nonce: u64, size: usize) -> Event {
    let attempt = attempt(nonce, "first", Carries::All, &frame_bytes(size), HEAD);
    let send = SendState::new(attempt, None, HEAD - 2).into();
    Event::Batch(batch, BatchEvent::Signed { send, purpose: Purpose::Work, daily_budget: BUDGET })
}

impl Scene {
    pub fn idle() -> Self {
        let id = LaneId { chain_id: 1, sender: Address("0xlane".into()) };
        let nonces = NonceState { clear_block: HEAD - 2, ..NonceState::default() };
        let mut record = LaneRecord::new(id, Account::Nonces(nonces), 0);
        (record.next_nonce, record.final_nonce) = (NONCE, NONCE);
        let policy = Policy {
            caps: Caps { fee_cap: 100, daily_budget: BUDGET },
            max_wait: Duration::ZERO,
            part_bytes: 100_000,
            paused: false,
            restored_table: None,
            another_lane_is_halted: false,
            first_block: Some(1),
        };
        let view = ChainView {
            head: HEAD,
            finalized: HEAD - 2,
            mined_nonce: NONCE,
            pending_nonce: NONCE,
            balance: 1_000_000,
            base_fee: 10,
            tip: 1,
            ..ChainView::default()
        };
        Self { lane: Lane::new(record, BTreeMap::new(), Vec::new()), policy, view, now: 1 << 40 }
    }

    /// With a sealed batch of one frame of this size.
    pub fn sealed(size: usize) -> Self {
        Self::idle().with_batch(BATCH, size)
    }

    /// With that frame signed, and in a node's pool.
    pub fn sent(size: usize) -> Self {
        let scene = Self::sealed(size).after(signing(BATCH, NONCE, size));
        scene.tracked(|tracking| tracking.sent = true).with(|it| it.view.pending_nonce += 1)
    }

    pub fn with_batch(self, id: BatchId, size: usize) -> Self {
        let frame = Content::Frame(Frame::of(&frame_bytes(size)));
        let batch = Batch::jobless(id, self.lane.record.id.clone(), self.now, vec![frame]);
        self.after(Event::Added { batch: batch.into(), last_seal: None })
    }

    pub fn opening(&self, id: BatchId) -> Event {
        let batch = Batch::open(id, self.lane.record.id.clone(), self.now, &[10]).into();
        Event::Added { batch, last_seal: self.lane.record.last_seal }
    }

    pub fn with_open_batch(self) -> Self {
        let event = self.opening(OTHER_BATCH);
        self.after(event)
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn after(self, event: Event) -> Self {
        self.with(|it| apply(&mut it.lane, &event, it.now).unwrap())
    }

    pub fn send_state(&self) -> &SendState {
        self.lane.batch(BATCH).unwrap().signed_parts().next().unwrap().1
    }

    pub fn tracked(self, change: impl FnOnce(&mut Tracking)) -> Self {
        let (nonce, mut tracking) = (self.send_state().nonce, self.send_state().tracking.clone());
        change(&mut tracking);
        self.after(Event::Batch(BATCH, BatchEvent::Tracked(nonce, tracking.into())))
    }

    pub fn replaced_by(self, carries: Carries) -> Self {
        let attempt = attempt(NONCE, "second", carries, b"", self.view.head).into();
        self.after(Event::Batch(BATCH, BatchEvent::Replaced { attempt, daily_budget: BUDGET }))
    }

    pub fn settled(self, outcome: Outcome) -> Self {
        self.after(Event::Batch(BATCH, BatchEvent::Settled(NONCE, outcome)))
    }

    pub fn blocks_later(self, blocks: u64) -> Self {
        self.with(|it| {
            (it.view.head, it.view.finalized) = (it.view.head + blocks, it.view.finalized + blocks)
        })
    }

    pub fn seconds_later(self, seconds: u64) -> Self {
        self.with(|it| it.now += seconds * 1_000)
    }

    /// The part became overdue so many blocks ago.
    pub fn stalled_for(self, blocks: u64) -> Self {
        self.tracked(|tracking| tracking.stalled_since = Some(HEAD + 3)).blocks_later(3 + blocks)
    }

    pub fn answered(self, answer: SendOutcome) -> Self {
        self.with(|it| it.view.answers.nonces.entry(NONCE).or_default().broadcast = Some(answer))
    }

    /// A node counts the part's nonce as used.
    pub fn counted(self) -> Self {
        self.with(|it| it.view.mined_nonce = NONCE + 1)
    }

    pub fn inspected(self, settlement: Option<Settlement>) -> Self {
        self.counted().with(|it| {
            let answers = it.view.answers.nonces.entry(NONCE).or_default();
            (answers.is_inspected, answers.settlement) = (true, settlement);
        })
    }

    pub fn with_jobs(self, bytes: usize) -> Self {
        self.with(|it| {
            let (oldest, newest) = (it.now, it.now);
            it.view.answers.backlog =
                Some(Backlog { oldest, newest, bytes, exceeds_a_batch: false })
        })
    }

    pub fn situation(&self) -> Situation<'_> {
        Situation { lane: &self.lane, policy: &self.policy, view: &self.view, now: self.now }
    }
}
