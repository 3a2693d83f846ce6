//! The invariants, checked against the model chain.

use std::collections::{BTreeMap, BTreeSet};

use alloy_consensus::Transaction;
use alloy_primitives::Address;
use bytes::Bytes;
use futures::FutureExt;
use l1w_engine::model::{Digest, JobId, Tenant, keys};
use l1w_engine::{JobView, Status};
use l1w_format::{Assembler, Carrier, Entry, Kind, Library, Mode, Place, Root, blobs};
use l1w_sender::Lane;
use l1w_sender::limits::MAX_IN_FLIGHT;

use crate::chain::Chain;
use crate::dataset_audit::ExpectedKeys;
use crate::world::{State, World};

#[derive(Default)]
pub struct Audit {
    /// Every job that a client has tried to submit.
    jobs: BTreeMap<JobId, (Tenant, Bytes)>,
    /// Likewise, by key, since an anchor's id cannot be foretold; with the SHA-256 of its data.
    anchors: BTreeMap<(Tenant, String), [u8; 32]>,
    /// Races that no request is known to have won yet.
    pub races: Vec<Race>,
    pub keys: ExpectedKeys,
    /// The jobs that a client has asked to cancel, and those for which it was told that it had.
    pub cancels_asked: BTreeSet<JobId>,
    pub cancelled: BTreeSet<JobId>,
    pub confirmed: BTreeMap<JobId, JobView>,
    /// By the hashes of a batch's parts.
    decoded: BTreeMap<Vec<String>, Vec<Entry>>,
    /// Of each day but the first.
    pub first_blocks_of_days: Vec<u64>,
    /// How many transactions had gone out when the table was restored, and forgot what they cost.
    pub seen_before_restore: usize,
}

/// Two requests whose last items have one key and different payloads, so at most one may count.
#[derive(Clone)]
pub struct Race {
    pub tenant: Tenant,
    pub sides: [Vec<(JobId, Bytes)>; 2],
}

/// A frame on the canonical chain.
pub struct Landed {
    pub place: Place,
    pub sender: String,
    pub hash: String,
    pub frame: Bytes,
    pub blobs: Vec<Bytes>,
}

pub struct Published {
    pub sender: String,
    tx_hashes: Vec<String>,
    root: Option<Root>,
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
    pub fn expect(&mut self, tenant: &Tenant, id: JobId, payload: Bytes) {
        self.jobs.insert(id, (tenant.clone(), payload));
    }

    /// For a job that was expected under a stand-in, since its id could not be foretold.
    pub fn rename(&mut self, stand_in: JobId, id: JobId) {
        let job = self.jobs.remove(&stand_in);
        self.jobs.extend(job.map(|job| (id, job)));
    }

    pub fn expect_anchor(&mut self, tenant: &Tenant, key: String, data: &[u8]) {
        self.anchors.insert((tenant.clone(), key), Digest::of(data).0);
    }

    /// What a reader of the canonical chain finds.
    fn published(&mut self, frames: &[Landed], finalized: u64) -> Vec<Published> {
        let mut assemblers: BTreeMap<&str, Assembler<String>> = BTreeMap::new();
        let mut published = Vec::new();
        for Landed { place, sender, hash, frame, blobs } in frames {
            let pushed = assemblers.entry(sender).or_default().push(frame, hash.clone());
            let Some(whole) = pushed.expect("a part is on chain twice") else { continue };
            let fetch = async |at: Place| {
                assert!(at.block <= finalized, "a batch refers to a block that is not final");
                let earlier =
                    frames.iter().find(|earlier| earlier.place == at && earlier.sender == *sender);
                Ok::<_, ()>(earlier.map(|earlier| earlier.frame.clone()))
            };
            let decode = || {
                let entries = match whole.root {
                    Some(Root::Blobs(root)) => blobs::open(blobs, root),
                    _ => Library::default()
                        .open(&whole, *place, fetch)
                        .now_or_never()
                        .unwrap()
                        .unwrap(),
                };
                entries.expect("a batch cannot be read")
            };
            let payloads = self.decoded.entry(whole.origins.clone()).or_insert_with(decode).clone();
            let first = frames.iter().find(|frame| whole.origins.contains(&frame.hash)).unwrap();
            published.push(Published {
                sender: sender.clone(),
                first_block: first.place.block,
                tx_hashes: whole.origins,
                root: whole.root,
                last_block: place.block,
                payloads,
            });
        }
        published
    }

    /// How many more copies of each payload the chain should hold.
    fn owed(&self, published: &[Published]) -> BTreeMap<Bytes, isize> {
        let mut owed = BTreeMap::new();
        for (_, (_, payload)) in self.jobs.iter().filter(|(id, _)| !self.cancelled.contains(id)) {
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
    /// Each one's tenant, its id if it is stored, and the SHA-256 of its data.
    async fn anchors(&self) -> Vec<(Tenant, Option<JobId>, [u8; 32])> {
        let (expected, mut anchors) =
            (Vec::from_iter(self.lock().audit.anchors.clone()), Vec::new());
        for of_tenant in expected.chunk_by(|a, b| a.0.0 == b.0.0) {
            let (tenant, keys) =
                (&of_tenant[0].0.0, of_tenant.iter().map(|((_, key), _)| key.clone()));
            let jobs = self.auditor.jobs_by_key(tenant, &Vec::from_iter(keys)).await.unwrap();
            let found = jobs.into_iter().zip(of_tenant);
            anchors.extend(
                found.map(|(job, (_, digest))| (tenant.clone(), job.map(|job| job.id), *digest)),
            );
        }
        anchors
    }

    async fn ids_by_tenant(&self) -> BTreeMap<Tenant, Vec<JobId>> {
        let mut ids: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (tenant, id, _) in self.anchors().await {
            ids.entry(tenant).or_default().extend(id);
        }
        for (id, (tenant, _)) in &self.lock().audit.jobs {
            ids.entry(tenant.clone()).or_default().push(*id);
        }
        ids
    }

    async fn views(&self) -> Vec<(JobId, Option<JobView>)> {
        let mut views = Vec::new();
        for (tenant, ids) in self.ids_by_tenant().await {
            views
                .extend(ids.iter().copied().zip(self.auditor.status(&tenant, &ids).await.unwrap()));
        }
        views
    }

    /// Only a winner's jobs are expected, so any of a loser's on chain counts as one too many.
    async fn expect_winners(&self) {
        let races = std::mem::take(&mut self.lock().audit.races);
        for race in races {
            let firsts = race.sides.each_ref().map(|side| side[0].0);
            let stored = self.auditor.status(&race.tenant, &firsts).await.unwrap();
            let audit = &mut self.lock().audit;
            match stored.iter().position(Option::is_some) {
                None => audit.races.push(race),
                Some(winner) => (race.sides[winner].iter())
                    .for_each(|(id, payload)| audit.expect(&race.tenant, *id, payload.clone())),
            }
        }
    }

    pub async fn check(&self) {
        self.expect_winners().await;
        let views = self.views().await;
        let state = &mut *self.lock();
        let (published, finalized) = (state.published(), state.finalized());
        let audit = &mut state.audit;
        let owed = audit.owed(&published);
        for (id, _) in audit
            .jobs
            .iter()
            .filter(|(_, (_, payload))| owed.get(payload).is_some_and(|owed| *owed < 0))
        {
            assert!(!audit.cancelled.contains(id), "job {id} was cancelled, and is on chain");
        }
        assert!(owed.values().all(|owed| *owed >= 0), "a payload is on chain twice");

        let mut places = BTreeSet::new();
        for (id, view) in views {
            if let Some(earlier) = audit.confirmed.get(&id) {
                assert_eq!(view.as_ref(), Some(earlier), "CONFIRMED changed");
            }
            let is_cancelled = view.as_ref().is_some_and(|view| view.status == Status::Cancelled);
            assert!(
                !is_cancelled || audit.cancels_asked.contains(&id),
                "nobody cancelled job {id}"
            );
            let Some(view) = view.filter(|view| view.status == Status::Confirmed) else { continue };
            let hashes: Vec<_> = view.tx_hashes.iter().map(ToString::to_string).collect();
            let batch = published.iter().find(|batch| batch.tx_hashes == hashes);
            let batch =
                batch.expect("CONFIRMED cites a transaction that is not on the canonical chain");
            assert_eq!(view.block, Some(batch.last_block), "CONFIRMED cites the wrong block");
            assert!(batch.last_block <= finalized, "CONFIRMED before finality");
            let is_in_blobs = matches!(batch.root, Some(Root::Blobs(_)));
            assert_eq!(view.carrier == Some(Carrier::Blob), is_in_blobs, "the carrier is wrong");
            assert!(view.mode == Mode::Blob || !is_in_blobs, "lasting bytes are in a blob");
            let cited = &batch.payloads[view.index.unwrap()];
            assert!(
                audit
                    .jobs
                    .get(&id)
                    .map_or(cited.kind == Kind::AnchorRoot, |(_, payload)| cited.data == payload),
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
        let caps = self.setup.caps;
        bitcoin.check_prices(caps.fee_cap);
        for tx in chain.seen.iter().filter(|tx| tx.by_engine) {
            assert!(tx.body.max_fee_per_gas <= caps.fee_cap, "a fee is above the cap");
            assert!(
                tx.signed.max_fee_per_blob_gas() <= Some(caps.fee_cap),
                "a blob fee is above the cap"
            );
            let mined = chain.highest_nonce_ever.get(&tx.from).copied().unwrap_or(0);
            assert!(tx.body.nonce < mined + MAX_IN_FLIGHT, "too many transactions are in flight");
        }
        // A restored table has forgotten its spending, and starts the day's budget again.
        let day_of =
            |block: u64| audit.first_blocks_of_days.partition_point(|first| *first <= block);
        let is_before_restore = |place: Option<usize>| place < Some(audit.seen_before_restore);
        for (lane, sender) in self.senders.iter().enumerate() {
            for period in
                (0..=audit.first_blocks_of_days.len()).flat_map(|day| [(day, false), (day, true)])
            {
                let on_ethereum = chain.mined().filter(|(block, tx)| {
                    let place = chain.seen.iter().position(|seen| seen.hash == tx.hash);
                    tx.by_engine
                        && tx.from == *sender
                        && (day_of(block.number), is_before_restore(place)) == period
                });
                let on_bitcoin = bitcoin.paid_for(lane, |block, tx| {
                    let place = bitcoin.seen.iter().position(|seen| seen.id == tx.id);
                    (day_of(block), is_before_restore(place)) == period
                });
                let paid = on_ethereum.map(|(block, tx)| block.fee(tx)).sum::<u128>() + on_bitcoin;
                assert!(paid <= caps.daily_budget, "the budget of day {} is overspent", period.0);
            }
        }
    }

    pub async fn unfinished(&self) -> Vec<(JobId, Option<Status>)> {
        self.expect_winners().await;
        let statuses =
            self.views().await.into_iter().map(|(id, view)| (id, view.map(|view| view.status)));
        statuses
            .filter(|(_, status)| !matches!(status, Some(Status::Confirmed | Status::Cancelled)))
            .collect()
    }

    pub async fn lanes(&self) -> Vec<Lane> {
        let mut lanes = Vec::new();
        for id in self.auditor.networks()[0].lane_ids().await.unwrap() {
            lanes.extend(self.auditor.lane(&id).await.unwrap());
        }
        lanes
    }

    pub async fn is_settled(&self) -> bool {
        self.unfinished().await.is_empty()
            && self.datasets_are_published().await
            && self.lanes().await.iter().all(Lane::is_at_rest)
    }

    /// Nothing is lost, and nothing that was ever signed can add to the chain any more.
    pub async fn check_the_end(&self) {
        self.check().await;
        for (id, view) in self.views().await {
            let (is_cancelled, audit) =
                (view.unwrap().status == Status::Cancelled, &mut self.lock().audit);
            assert!(
                is_cancelled || !audit.cancelled.contains(&id),
                "job {id} is no longer cancelled"
            );
            // The answer to its cancel may have been lost.
            audit
                .cancelled
                .extend((is_cancelled && audit.cancels_asked.contains(&id)).then_some(id));
        }
        for (_, ids) in self.ids_by_tenant().await {
            let seen = self.auditor.status(&"stranger".parse().unwrap(), &ids).await.unwrap();
            assert!(seen.iter().all(Option::is_none), "a tenant sees another's job");
        }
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
        self.check_receipts_of_blobs().await;
        self.check_published_keys().await;
    }

    async fn check_receipts_of_blobs(&self) {
        let published = self.lock().published();
        let mut confirmed = self.lock().audit.confirmed.clone();
        confirmed.retain(|_, view| view.carrier == Some(Carrier::Blob));
        // Each receipt reads its whole batch's leaves.
        for id in confirmed.keys().step_by(confirmed.len() / 8 + 1) {
            let (tenant, payload) = self.lock().audit.jobs[id].clone();
            let receipt = self.auditor.receipt(&tenant, *id).await.unwrap().unwrap();
            assert!(receipt.sha256 == Digest::of(&payload).0 && has_its_root(&receipt, &published));
        }
    }

    /// Each has a receipt that the chain bears out, and is under no other root.
    async fn check_anchors(&self) {
        let (published, mut confirmed) = (self.lock().published(), 0);
        for (tenant, id, digest) in self.anchors().await {
            let id = id.expect("an anchor is lost");
            let Some(receipt) = self.auditor.receipt(&tenant, id).await.unwrap() else {
                assert!(self.lock().audit.cancelled.contains(&id), "an anchor is lost");
                continue;
            };
            assert!(receipt.sha256 == digest && has_its_root(&receipt, &published));
            confirmed += 1;
        }
        let roots = published
            .iter()
            .map(|batch| &batch.payloads[0])
            .filter(|it| it.kind == Kind::AnchorRoot);
        let roots = roots.map(|root| keys::leaves(Digest(root.data[..].try_into().unwrap())));
        let leaves = self.auditor.store.blobs(&Vec::from_iter(roots)).await.unwrap();
        let on_chain: usize = leaves.into_iter().map(|leaves| leaves.unwrap().len() / 32).sum();
        assert_eq!(on_chain, confirmed, "an anchor is on chain twice");
    }
}

fn has_its_root(receipt: &l1w_format::receipt::Receipt, published: &[Published]) -> bool {
    let [cited] = &receipt.transactions[..] else { return false };
    let batch = published.iter().find(|batch| batch.tx_hashes[0] == cited.hash);
    batch.is_some_and(|batch| batch.root.is_some() && batch.root == receipt.root())
}

pub fn paid(chain: &Chain, sender: Address) -> u128 {
    let own = chain.mined().filter(|(_, tx)| tx.by_engine && tx.from == sender);
    own.map(|(block, tx)| block.fee(tx)).sum()
}
