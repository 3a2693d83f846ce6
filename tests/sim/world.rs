//! The world that simulated processes live in, and the ways to drive it by hand.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use alloy_primitives::Address;
use async_trait::async_trait;
use bytes::Bytes;
use dynoxide::Database;
use k256::ecdsa::{Signature, SigningKey};
use l1w::dev::template::{Template, tables};
use l1w_aws::DynamoStore;
use l1w_bitcoin::BitcoinChain;
use l1w_engine::model::{JobId, RequestId, Tenant};
use l1w_engine::ports::{Host, Signer};
use l1w_engine::{Caps, Engine, Entry, JobView, LaneConfig, Network, Status, Submission};
use l1w_engine::{LaneHealth, Looking};
use l1w_evm::{EvmChain, L1Fee};
use l1w_format::DataPrice;
use l1w_publishing::{Datasets, Registry};
use l1w_rpc::{Nodes, Transport};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::audit::Audit;
use crate::chain::{Account, CHAIN_ID, Chain, GWEI};
use crate::node::{ModelNode, NodeState, prove_by_hash};
use crate::{bitcoin, dynamo};

pub const NETWORK: &str = "sim";
pub const BLOCK_TIME: Duration = Duration::from_secs(4);
pub const ETHER: u128 = GWEI * GWEI;
const EPOCH: Duration = Duration::from_secs(1_800_000_000 / 86_400 * 86_400 + 3_600);

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub is_bitcoin: bool,
    pub lanes: usize,
    pub nodes: usize,
    pub caps: Caps,
    pub block_time: Duration,
    pub part_bytes: usize,
    pub max_wait: Duration,
    pub retention: Option<Duration>,
    /// The chain charges for each byte beside gas, as the OP Stack does.
    pub has_l1_fee: bool,
}

impl Default for Setup {
    fn default() -> Self {
        let caps = Caps { fee_cap: 50 * GWEI, daily_budget: 10 * ETHER };
        Self {
            is_bitcoin: false,
            lanes: 1,
            nodes: 1,
            caps,
            block_time: BLOCK_TIME,
            part_bytes: (128 << 10) - 256,
            max_wait: Duration::ZERO,
            retention: None,
            has_l1_fee: false,
        }
    }
}

impl Setup {
    pub fn bitcoin() -> Self {
        let caps = Caps { fee_cap: 50_000, daily_budget: 100_000_000 };
        Self {
            is_bitcoin: true,
            caps,
            part_bytes: l1w_bitcoin::MAX_FRAME_BYTES - 256,
            ..Self::default()
        }
    }
}

/// The chance of each fault, for each call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub refused: f64,
    pub answer_lost: f64,
    /// A process stalls for several blocks.
    pub stall: f64,
    pub index_lag: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Answered,
    Refused,
    AnswerLost,
}

pub struct State {
    pub random: fastrand::Rng,
    pub faults: Faults,
    pub database: Database,
    pub table_id: u32,
    /// Every write of a batch so far; None where a test broadcasts by hand.
    pub batches_written: Option<String>,
    /// None unless a test counts.
    pub meter: Option<dynamo::Units>,
    pub index_answers: BTreeMap<String, (Instant, String)>,
    /// The key and earlier state of the batch and the lane that were last written together.
    pub before_last_commit: Vec<(serde_json::Value, Option<serde_json::Value>)>,
    pub is_bitcoin: bool,
    pub chain: Chain,
    pub bitcoin: bitcoin::Chain,
    pub nodes: Vec<NodeState>,
    /// After so many more half calls, callers hang for ever.
    pub hops_left: Option<usize>,
    /// The fate of the next calls of one operation, and how many of them.
    pub scripted: Option<(&'static str, Fate, usize)>,
    pub audit: Audit,
    started: Instant,
    ticks: u64,
}

impl State {
    pub fn mine(&mut self, include_pool: bool) {
        match self.is_bitcoin {
            true => self.bitcoin.mine(include_pool),
            false => self.chain.mine(include_pool),
        }
    }
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every call takes time both ways, so a process can die before, during or after any.
    pub async fn travel_back(&self) {
        let delay = {
            let state = &mut *self.lock();
            let dead = state.hops_left == Some(0);
            state.hops_left = state.hops_left.map(|hops| hops.saturating_sub(1));
            let stalls = state.random.f64() < state.faults.stall;
            (!dead).then(|| state.random.u64(if stalls { 1_000..30_000 } else { 1..20 }))
        };
        match delay {
            Some(millis) => sleep(Duration::from_millis(millis)).await,
            None => std::future::pending().await,
        }
    }

    pub async fn travel(&self, operation: &str) -> Fate {
        self.travel_back().await;
        let state = &mut *self.lock();
        if let Some((_, fate, left @ 1..)) =
            state.scripted.as_mut().filter(|script| script.0 == operation)
        {
            *left -= 1;
            return *fate;
        }
        match state.random.f64() {
            draw if draw < state.faults.refused => Fate::Refused,
            draw if draw < state.faults.refused + state.faults.answer_lost => Fate::AnswerLost,
            _ => Fate::Answered,
        }
    }
}

impl Host for Shared {
    fn now_micros(&self) -> u64 {
        let mut state = self.lock();
        // The fake clock moves in whole milliseconds.
        state.ticks += 1;
        (EPOCH + state.started.elapsed()).as_micros() as u64 + state.ticks % 1_000
    }

    fn random_id(&self) -> Uuid {
        Uuid::from_u128(self.lock().random.u128(..))
    }
}

/// The world as a process sees it whose clock is off by so many milliseconds.
struct Skewed(Shared, i64);

impl Host for Skewed {
    fn now_micros(&self) -> u64 {
        self.0.now_micros().saturating_add_signed(self.1 * 1_000)
    }

    fn random_id(&self) -> Uuid {
        self.0.random_id()
    }
}

/// What one function's sandbox holds.
pub struct Process {
    pub engine: Arc<Engine>,
    pub datasets: Datasets,
}

impl std::ops::Deref for Process {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Process {
    /// Answers a doorbell for jobs that were accepted singly, whose requests therefore have their ids.
    pub async fn work(
        &self,
        network: &str,
        jobs: &[JobId],
        deadline: Instant,
    ) -> l1w_engine::Result<()> {
        let requests: Vec<_> = jobs.iter().map(|job| RequestId(job.0)).collect();
        self.engine.work(network, &requests, deadline).await
    }

    pub async fn reconcile_once(&self) -> Vec<LaneHealth> {
        self.round(&self.networks()[0], &self.datasets, Looking::Now, deadline()).await
    }
}

/// Like KMS, it signs differently each time, and as often as not with a high `s`.
struct KmsLike {
    key: SigningKey,
    world: Shared,
}

#[async_trait]
impl Signer for KmsLike {
    async fn public_key(&self) -> l1w_engine::Result<Vec<u8>> {
        Ok(self.key.verifying_key().to_sec1_bytes().into())
    }

    async fn sign(&self, digest: [u8; 32]) -> l1w_engine::Result<Vec<u8>> {
        use k256::ecdsa::hazmat::SignPrimitive;
        if self.world.travel("Sign").await != Fate::Answered {
            return Err(l1w_engine::Error::Signer("throttled".into()));
        }
        let salt = self.world.random_id().into_bytes();
        let key = self.key.as_nonzero_scalar();
        let (low, _) =
            key.try_sign_prehashed_rfc6979::<k256::sha2::Sha256>(&digest.into(), &salt).unwrap();
        let high = Signature::from_scalars(low.r(), -low.s()).unwrap();
        Ok(if salt[0].is_multiple_of(2) { low } else { high }.to_der().as_bytes().into())
    }
}

pub fn lane_key(lane: usize) -> SigningKey {
    SigningKey::from_slice(&[lane as u8 + 1; 32]).unwrap()
}

pub struct World {
    pub shared: Shared,
    pub setup: Setup,
    pub senders: Vec<Address>,
    /// Sees the store as it is.
    pub auditor: Process,
    /// The process that hand-driven tests act through.
    pub engine: Arc<Process>,
}

impl World {
    pub fn new(seed: u64, setup: Setup) -> Self {
        // The SDK and the backoff crate draw their jitter from this.
        fastrand::seed(seed);
        let database = Database::memory().unwrap();
        create_tables(&database, |_| true);
        let senders: Vec<_> =
            (0..setup.lanes).map(|lane| Address::from_private_key(&lane_key(lane))).collect();
        let funded =
            senders.iter().map(|sender| (*sender, Account { nonce: 0, balance: 100 * ETHER }));
        let shared = Shared(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            database,
            table_id: 0,
            batches_written: Some(String::new()),
            meter: None,
            index_answers: BTreeMap::new(),
            before_last_commit: Vec::new(),
            chain: Chain::new(funded.collect(), setup.has_l1_fee),
            is_bitcoin: setup.is_bitcoin,
            bitcoin: bitcoin::Chain::new(setup.lanes),
            nodes: vec![NodeState::default(); setup.nodes],
            hops_left: None,
            scripted: None,
            audit: Audit::default(),
            started: Instant::now(),
            ticks: 0,
        })));
        let (auditor, engine) =
            (build(&shared, setup, true, 0), Arc::new(build(&shared, setup, false, 0)));
        Self { shared, setup, senders, auditor, engine }
    }

    pub fn calm() -> Self {
        Self::new(0, Setup::default())
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.shared.lock()
    }

    /// A process that has just started.
    pub fn process(&self) -> Process {
        build(&self.shared, self.setup, false, 0)
    }

    pub fn process_with_skew(&self, millis: i64) -> Process {
        build(&self.shared, self.setup, false, millis)
    }

    pub fn items_of(&self, table: &str) -> serde_json::Value {
        self.scan(serde_json::json!({"TableName": table})).into()
    }

    pub fn scan(&self, mut request: serde_json::Value) -> Vec<serde_json::Value> {
        let mut items = Vec::new();
        loop {
            let page = self.lock().database.scan(serde_json::from_value(request.clone()).unwrap());
            let mut page = serde_json::to_value(page.unwrap()).unwrap();
            items.append(page["Items"].as_array_mut().unwrap());
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"].take();
            if request["ExclusiveStartKey"].is_null() {
                return items;
            }
        }
    }

    pub async fn next_day(&self) {
        sleep(Duration::from_secs(86_400)).await;
        let state = &mut *self.lock();
        let blocks = if state.is_bitcoin {
            state.bitcoin.blocks.len()
        } else {
            state.chain.view.blocks.len()
        };
        state.audit.first_blocks_of_days.push(blocks as u64);
    }

    /// As a restore does, under a new identity. The blobs stay.
    pub fn replace_state_table(&self, items: serde_json::Value) {
        let (state, name) = (&mut *self.lock(), tables().state);
        let parse = |json| serde_json::from_value(json).unwrap();
        state.database.delete_table(parse(serde_json::json!({"TableName": name}))).unwrap();
        create_tables(&state.database, |table| table == name);
        for item in items.as_array().unwrap() {
            state
                .database
                .put_item(
                    serde_json::from_value(serde_json::json!({"TableName": name, "Item": item}))
                        .unwrap(),
                )
                .unwrap();
        }
        state.table_id += 1;
    }

    /// Tells the audit of a job that is about to be submitted.
    pub fn announce(&self, key: String, payload: Bytes) -> (JobId, Submission) {
        self.announce_for(&Tenant::default(), key, payload)
    }

    pub fn announce_for(
        &self,
        tenant: &Tenant,
        key: String,
        payload: Bytes,
    ) -> (JobId, Submission) {
        let id = JobId::from_key(tenant, &key);
        self.lock().audit.expect(tenant, id, payload.clone());
        (id, Submission::new(Some(key), Entry::plain(payload)))
    }

    pub async fn accept(&self, payload: impl Into<Bytes>) -> JobId {
        let (id, submission) = self.announce(self.shared.random_id().to_string(), payload.into());
        self.auditor.accept(&Tenant::default(), NETWORK, &[submission]).await.unwrap();
        id
    }

    /// Accepts a job and has a worker answer its doorbell.
    pub async fn send(&self, payload: impl Into<Bytes>) -> JobId {
        let id = self.accept(payload).await;
        self.engine.work(NETWORK, &[id], deadline()).await.unwrap();
        id
    }

    pub async fn round(&self) {
        self.engine.reconcile_once().await;
        self.check().await;
    }

    /// Each block is followed by one round of the reconciler.
    pub async fn blocks(&self, count: usize) {
        for _ in 0..count {
            sleep(BLOCK_TIME).await;
            self.lock().mine(true);
            self.round().await;
        }
    }

    pub async fn view(&self, id: JobId) -> JobView {
        self.auditor.status(&Tenant::default(), &[id]).await.unwrap().remove(0).unwrap()
    }

    pub async fn status(&self, id: JobId) -> Status {
        self.view(id).await.status
    }

    /// Runs blocks until every job is CONFIRMED and on chain once.
    pub async fn settle(&self) {
        self.settle_within(40).await
    }

    pub async fn settle_within(&self, blocks: usize) {
        for _ in 0..blocks {
            self.blocks(1).await;
            if self.is_settled().await {
                return self.check_the_end().await;
            }
        }
        panic!("not everything landed: {:?}\n{:?}", self.unfinished().await, self.lanes().await);
    }

    /// The nonce of each transaction that the engine has let out.
    pub fn nonces_sent(&self) -> Vec<u64> {
        self.lock().chain.seen.iter().filter(|tx| tx.by_engine).map(|tx| tx.body.nonce).collect()
    }
}

fn create_tables(database: &Database, wanted: impl Fn(&str) -> bool) {
    for mut table in Template::bundled().unwrap().table_requests() {
        table.as_object_mut().unwrap().remove("StreamSpecification");
        if wanted(table["TableName"].as_str().unwrap()) {
            database.create_table(serde_json::from_value(table).unwrap()).unwrap();
        }
    }
}

pub fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

fn build(world: &Shared, setup: Setup, reliable: bool, skew: i64) -> Process {
    let node = |index| Box::new(ModelNode { world: world.clone(), index }) as Box<dyn Transport>;
    let (nodes, regtest) = ((0..setup.nodes).map(node).collect(), l1w_bitcoin::Network::Regtest);
    let chain_id = if setup.is_bitcoin { l1w_bitcoin::chain_id(regtest) } else { CHAIN_ID };
    let mut registries = BTreeMap::<_, Arc<dyn Registry>>::new();
    let chain: Arc<dyn l1w_engine::ports::Chain> = if setup.is_bitcoin {
        let nodes = Nodes::new(nodes, Some(chain_id), setup.block_time);
        Arc::new(BitcoinChain::new(nodes, regtest, bitcoin::CONFIRMATIONS))
    } else {
        let l1_fee = if setup.has_l1_fee { L1Fee::OpStack } else { L1Fee::None };
        let nodes = Nodes::new(nodes, Some(chain_id), setup.block_time);
        let chain = EvmChain::new(nodes, chain_id, l1_fee, DataPrice::PRAGUE);
        let chain = Arc::new(chain.with_prover(prove_by_hash));
        registries.insert(NETWORK.into(), chain.clone());
        chain
    };
    let lane =
        |lane| LaneConfig::new(Arc::new(KmsLike { key: lane_key(lane), world: world.clone() }));
    let network = Network {
        name: NETWORK.into(),
        chain_id,
        chain,
        lanes: (0..setup.lanes).map(lane).collect(),
        caps: setup.caps,
        block_time: setup.block_time,
        max_wait: setup.max_wait,
        part_bytes: setup.part_bytes,
        use_context: true,
    };
    let store = DynamoStore::new(&dynamo::config(world, reliable), tables());
    let engine = Engine::new(Arc::new(store), Arc::new(Skewed(world.clone(), skew)), vec![network]);
    let engine = Arc::new(engine.with_retention(setup.retention));
    Process { datasets: Datasets::new(engine.clone(), registries), engine }
}
