//! The invariants, checked against the model chain.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::Address;
use bytes::Bytes;
use futures::FutureExt;
use l1w_engine::limits::MAX_IN_FLIGHT;
use l1w_engine::model::{Digest, JobId, LaneRecord, Tenant};
use l1w_engine::{JobView, Status};
use l1w_format::{Assembler, Entry, Kind, Library, Place};

use crate::chain::Chain;
use crate::dataset_audit::ExpectedKeys;
use crate::world::{State, World};

#[derive(Default)]
pub struct Audit {
    /// Every job that a client has tried to submit.
    jobs: BTreeMap<JobId, Bytes>,
    /// Likewise, by key, since an anchor's id cannot be foretold; with the SHA-256 of its data.
    anchors: BTreeMap<String, [u8; 32]>,
    pub keys: ExpectedKeys,
    pub cancelled: BTreeSet<JobId>,
    pub confirmed: BTreeMap<JobId, JobView>,
    /// By the hashes of a batch's parts.
    decoded: BTreeMap<Vec<String>, Vec<Entry>>,
    /// When a day turns, what the lanes had paid by then no longer counts against the budget.
    pub days_begun: u128,
}

/// A frame on the canonical chain.
pub struct Landed {
    pub place: Place,
    pub sender: String,
    pub hash: String,
    pub frame: Bytes,
}

pub struct Published {
    pub sender: String,
    tx_hashes: Vec<String>,
    pub first_block: u64,
    pub last_block: u64,
    pub payloads: Vec<Entry>,
}

impl State {
    fn finalized(&self) -> u64 {
        (if self.is_bitcoin { self.bitcoin.finalized } else { self.chain.view.finalized }) as u64
    }

    pub fn published(&mut self) -> Vec<Published> {
        let frames = if self.is_bitcoin { self.bitcoin.frames() } else { self.chain.frames() };
        self.audit.published(&frames, self.finalized())
    }
}

impl Audit {
    pub fn expect(&mut self, id: JobId, payload: Bytes) {
        self.jobs.insert(id, payload);
    }

    pub fn expect_anchor(&mut self, key: String, data: &[u8]) {
        self.anchors.insert(key, Digest::of(data).0);
    }

    /// What a reader of the canonical chain finds.
    fn published(&mut self, frames: &[Landed], finalized: u64) -> Vec<Published> {
        let mut assemblers: BTreeMap<&str, Assembler<String>> = BTreeMap::new();
        let mut published = Vec::new();
        for Landed { place, sender, hash, frame } in frames {
            let pushed = assemblers.entry(sender).or_default().push(frame, hash.clone());
            let Some(whole) = pushed.expect("a part is on chain twice") else { continue };
            let fetch = async |at: Place| {
                assert!(at.block <= finalized, "a batch refers to a block that is not final");
                let earlier =
                    frames.iter().find(|earlier| earlier.place == at && earlier.sender == *sender);
                Ok::<_, ()>(earlier.map(|earlier| earlier.frame.clone()))
            };
            let decode = || {
                let (mut library, place) = (Library::default(), *place);
                let entries = library
                    .open(&whole.stream, place, false, fetch)
                    .now_or_never()
                    .unwrap()
                    .unwrap();
                entries.expect("a batch cannot be read")
            };
            let payloads = self.decoded.entry(whole.origins.clone()).or_insert_with(decode).clone();
            let first = frames.iter().find(|frame| whole.origins.contains(&frame.hash)).unwrap();
            published.push(Published {
                sender: sender.clone(),
                first_block: first.place.block,
                tx_hashes: whole.origins,
                last_block: place.block,
                payloads,
            });
        }
        published
    }

    /// How many more copies of each payload the chain should hold.
    fn owed(&self, published: &[Published]) -> BTreeMap<Bytes, isize> {
        let mut owed = BTreeMap::new();
        for (_, payload) in self.jobs.iter().filter(|(id, _)| !self.cancelled.contains(id)) {
            *owed.entry(payload.clone()).or_default() += 1;
        }
        for payload in published
            .iter()
            .flat_map(|batch| &batch.payloads)
            .filter(|entry| entry.kind == Kind::Plain)
        {
            *owed.entry(payload.data.clone()).or_default() -= 1;
        }
        owed
    }
}

impl World {
    /// Each one's id, if it is stored, and the SHA-256 of its data.
    async fn anchors(&self) -> Vec<(Option<JobId>, [u8; 32])> {
        let (keys, digests): (Vec<_>, Vec<_>) =
            self.lock().audit.anchors.clone().into_iter().unzip();
        let jobs = self.auditor.jobs_by_key(&Tenant::default(), &keys).await.unwrap();
        jobs.into_iter().map(|job| Some(job?.id)).zip(digests).collect()
    }

    async fn views(&self) -> Vec<(JobId, Option<JobView>)> {
        let mut ids: Vec<_> = self.lock().audit.jobs.keys().copied().collect();
        ids.extend(self.anchors().await.into_iter().filter_map(|(id, _)| id));
        let views = self.auditor.status(&Tenant::default(), &ids).await.unwrap();
        ids.into_iter().zip(views).collect()
    }

    pub async fn check(&self) {
        let views = self.views().await;
        let state = &mut *self.lock();
        let (published, finalized) = (state.published(), state.finalized());
        let audit = &mut state.audit;
        let owed = audit.owed(&published);
        for (id, _) in audit
            .jobs
            .iter()
            .filter(|(_, payload)| owed.get(*payload).is_some_and(|owed| *owed < 0))
        {
            assert!(!audit.cancelled.contains(id), "job {id} was cancelled, and is on chain");
        }
        assert!(owed.values().all(|owed| *owed >= 0), "a payload is on chain twice");

        let mut places = BTreeSet::new();
        for (id, view) in views {
            if let Some(earlier) = audit.confirmed.get(&id) {
                assert_eq!(view.as_ref(), Some(earlier), "CONFIRMED changed");
            }
            let Some(view) = view.filter(|view| view.status == Status::Confirmed) else { continue };
            let hashes: Vec<_> = view.tx_hashes.iter().map(ToString::to_string).collect();
            let batch = published.iter().find(|batch| batch.tx_hashes == hashes);
            let batch =
                batch.expect("CONFIRMED cites a transaction that is not on the canonical chain");
            assert_eq!(view.block, Some(batch.last_block), "CONFIRMED cites the wrong block");
            assert!(batch.last_block <= finalized, "CONFIRMED before finality");
            let cited = &batch.payloads[view.index.unwrap()];
            assert!(
                audit
                    .jobs
                    .get(&id)
                    .map_or(cited.kind == Kind::AnchorRoot, |payload| cited.data == payload),
                "CONFIRMED cites another payload"
            );
            assert!(
                cited.kind == Kind::AnchorRoot || places.insert((hashes, view.index)),
                "two jobs cite one payload"
            );
            audit.confirmed.insert(id, view);
        }
        state.check_datasets(&published);
        self.check_caps(state);
    }

    fn check_caps(&self, State { audit, chain, bitcoin, .. }: &State) {
        let (caps, days) = (self.setup.caps, audit.days_begun + 1);
        bitcoin.check_prices(caps.fee_cap);
        for tx in chain.seen.iter().filter(|tx| tx.by_engine) {
            assert!(tx.body.max_fee_per_gas <= caps.fee_cap, "a fee is above the cap");
            let mined = chain.highest_nonce_ever.get(&tx.from).copied().unwrap_or(0);
            assert!(tx.body.nonce < mined + MAX_IN_FLIGHT, "too many transactions are in flight");
        }
        for (lane, sender) in self.senders.iter().enumerate() {
            assert!(
                paid(chain, *sender) + bitcoin.paid(lane) <= caps.daily_budget * days,
                "the budget is overspent"
            );
        }
    }

    pub async fn unfinished(&self) -> Vec<(JobId, Option<Status>)> {
        let statuses =
            self.views().await.into_iter().map(|(id, view)| (id, view.map(|view| view.status)));
        statuses
            .filter(|(_, status)| !matches!(status, Some(Status::Confirmed | Status::Cancelled)))
            .collect()
    }

    pub async fn lanes(&self) -> Vec<LaneRecord> {
        let ids = self.auditor.networks()[0].lane_ids().await.unwrap();
        let lanes = self
            .auditor
            .records()
            .get_all(&Vec::from_iter(ids.iter().map(LaneRecord::key_of)))
            .await;
        lanes.unwrap().into_iter().flatten().map(|lane| lane.value).collect()
    }

    pub async fn is_settled(&self) -> bool {
        self.unfinished().await.is_empty()
            && self.datasets_are_published().await
            && self.lanes().await.iter().all(LaneRecord::is_at_rest)
    }

    /// Nothing is lost, and nothing that was ever signed can add to the chain any more.
    pub async fn check_the_end(&self) {
        let cancelled = self
            .views()
            .await
            .into_iter()
            .filter(|(_, view)| view.as_ref().unwrap().status == Status::Cancelled);
        self.lock().audit.cancelled.extend(cancelled.map(|(id, _)| id));
        {
            let published = self.lock().published();
            let State { audit, chain, bitcoin, .. } = &*self.lock();
            assert!(!bitcoin.a_frame_could_land(), "a frame could land yet");
            assert!(audit.owed(&published).values().all(|owed| *owed <= 0), "a payload is lost");
            for tx in chain.seen.iter().filter(|tx| tx.is_frame()) {
                assert!(
                    tx.body.nonce < chain.view.head().account(tx.from).nonce,
                    "a frame could land yet"
                );
            }
        }
        self.check().await;
        self.check_anchors().await;
        self.check_published_keys().await;
    }

    /// Each has a receipt that the chain bears out, and is under no other root.
    async fn check_anchors(&self) {
        let (anchors, mut roots) = (self.anchors().await, BTreeSet::new());
        let published = self.lock().published();
        for (id, digest) in anchors {
            let id = id.expect("an anchor is lost");
            let Some(receipt) = self.auditor.receipt(&Tenant::default(), id).await.unwrap() else {
                assert_eq!(self.status(id).await, Status::Cancelled, "an anchor is lost");
                continue;
            };
            let hashes: Vec<_> = receipt.transactions.iter().map(|tx| tx.hash.clone()).collect();
            let batch = published.iter().find(|batch| batch.tx_hashes == hashes).unwrap();
            assert!(receipt.sha256 == digest && receipt.is_borne_out_by(&batch.payloads));
            roots.insert(hashes);
        }
        let on_chain =
            published.iter().filter(|batch| batch.payloads[0].kind == Kind::AnchorRoot).count();
        // A job that a restore forgot comes back with another salt.
        assert!(on_chain == roots.len() || self.lock().table_id > 0, "a root is on chain twice");
    }
}

pub fn paid(chain: &Chain, sender: Address) -> u128 {
    let own = chain.mined().filter(|(_, tx)| tx.by_engine && tx.from == sender);
    own.map(|(block, tx)| block.gas_and_price(tx)).map(|(gas, price)| u128::from(gas) * price).sum()
}
