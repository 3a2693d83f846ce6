//! One seed drives a faulty run; then the world heals and everything must land.

use std::cell::RefCell;
use std::ops::{Range, RangeBounds};
use std::rc::Rc;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use l1w_engine::model::{JobId, Tenant};
use l1w_engine::{Caps, Engine, Entry, Mode, Recovery, Submission};
use l1w_tests::data;
use tokio::task::{AbortHandle, LocalSet, spawn_local};
use tokio::time::sleep;

use crate::audit::paid;
use crate::chain::GWEI;
use crate::datasets::{put, wake};
use crate::node::{NodeState, WrongState};
use crate::world::{BLOCK_TIME, ETHER, Faults, NETWORK, Setup, World, deadline};

const FAULTY_STEPS: usize = 70;
const HEALING_BLOCKS: usize = 80;
const STEPS_PER_BLOCK: u32 = 4;

struct Run {
    world: World,
    /// The warm processes, which invocations share as they do a Lambda sandbox's caches.
    processes: RefCell<Vec<Rc<Engine>>>,
    invocations: RefCell<Vec<AbortHandle>>,
    /// What clients have sent, and may send again.
    requests: RefCell<Vec<Vec<Submission>>>,
    /// The chance at each step that a client puts a key in a dataset.
    put_rate: f64,
}

impl Run {
    fn chance(&self, probability: f64) -> bool {
        self.world.lock().random.f64() < probability
    }

    fn pick(&self, range: impl RangeBounds<usize>) -> usize {
        self.world.lock().random.usize(range)
    }

    fn invoke<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        function: impl FnOnce(Rc<Self>, Rc<Engine>) -> F,
    ) {
        let process = self.processes.borrow()[self.pick(..2)].clone();
        let task = spawn_local(function(self.clone(), process));
        self.invocations.borrow_mut().push(task.abort_handle());
    }

    fn new_request(&self) -> Vec<Submission> {
        let number = self.requests.borrow().len();
        let submission = |item: usize| {
            let serial = number * 10 + item;
            let payload = match self.pick(..40) {
                0 => data::random(serial as u64, self.pick(9_000..30_000)),
                1..=4 => data::random(serial as u64, self.pick(1..2_000)),
                5..=8 => "equal payloads under different keys".into(),
                _ => data::ledger_row(serial),
            };
            if self.chance(0.15) {
                let key = format!("anchor {serial}");
                self.world.lock().audit.expect_anchor(key.clone(), &payload);
                return Submission { key: Some(key), entry: Entry::plain(payload) }
                    .in_mode(Mode::Anchor);
            }
            self.world.announce(serial.to_string(), payload).1
        };
        let request: Vec<_> = (0..self.pick(1..5)).map(submission).collect();
        self.requests.borrow_mut().push(request.clone());
        request
    }

    /// Its doorbell may be lost, late or repeated.
    fn submit(self: &Rc<Self>, request: Vec<Submission>) {
        self.invoke(|run, api| async move {
            let Ok(accepted) = api.accept(&Tenant::default(), NETWORK, &request).await else {
                return;
            };
            let ids: Vec<_> = accepted.iter().map(|one| one.job.id).collect();
            for _ in 0..[0, 1, 1, 1, 2][run.pick(..5)] {
                let (ids, delay) =
                    (ids.clone(), if run.chance(0.2) { run.pick(..9_000) } else { 0 });
                run.invoke(|_, worker| async move {
                    sleep(Duration::from_millis(delay as u64)).await;
                    worker.work(NETWORK, &ids, deadline()).await.ok();
                });
            }
            if run.chance(0.1) {
                run.cancel(ids[0]);
            }
        });
    }

    fn put_key(self: &Rc<Self>) {
        let (name, key) = (["a", "b"][self.pick(..2)], self.pick(..1_000).to_string());
        self.world.lock().audit.keys.entry(name.into()).or_default().insert(key.clone());
        self.invoke(|_, api| async move { drop(put(&api, name, &key).await) });
    }

    fn cancel(self: &Rc<Self>, id: JobId) {
        self.invoke(|run, api| async move {
            sleep(Duration::from_millis(run.pick(..400) as u64)).await;
            if api.cancel(&Tenant::default(), id).await == Ok(Some(true)) {
                run.world.lock().audit.cancelled.insert(id);
            }
        });
    }

    fn reconcile(self: &Rc<Self>) {
        self.invoke(|_, reconciler| async move {
            reconciler.round(&reconciler.networks()[0], deadline()).await;
        });
    }

    fn crash_one(&self) {
        let mut invocations = self.invocations.borrow_mut();
        invocations.retain(|task| !task.is_finished());
        if !invocations.is_empty() {
            invocations[self.pick(..invocations.len())].abort();
        }
    }

    fn restart_everything(&self) {
        self.invocations.take().iter().for_each(AbortHandle::abort);
        self.processes.replace((0..2).map(|_| Rc::new(self.world.process())).collect());
    }

    fn disturb_chain(&self) {
        let lane = self.pick(..self.world.senders.len());
        let (sender, state) = (self.world.senders[lane], &mut *self.world.lock());
        if state.is_bitcoin {
            return state.bitcoin.disturb(lane, &mut state.random);
        }
        let (chain, random) = (&mut state.chain, &mut state.random);
        match random.usize(..12) {
            0 => chain.pool.clear(),
            1..=3 => chain.reorganise(random.usize(1..=2)),
            4 | 5 => chain.send_foreign(sender, b"not a frame".into()),
            6 => chain.nonces_to_burn.push(sender),
            7 => {
                chain.base_fee = [GWEI / 2, GWEI, 3 * GWEI, 9 * GWEI, 60 * GWEI][random.usize(..5)]
            }
            8 => chain.least_tip = [0, GWEI / 8][random.usize(..2)],
            9 => drop(chain.new_balances.insert(sender, [0, ETHER][random.usize(..2)])),
            // A transaction that was evicted or replaced turns up at a miner after all.
            _ => {
                if let Some(tx) = random.choice(&chain.seen) {
                    chain.pool.insert((tx.from, tx.body.nonce), tx.clone());
                }
            }
        }
    }

    fn disturb_node(&self) {
        let state = &mut *self.world.lock();
        let index = state.random.usize(..state.nodes.len());
        let mut node = NodeState::default();
        match state.random.usize(..15) {
            0 => node.down = true,
            1 => node.retry_after = Some(Duration::from_secs(5)),
            2 => {
                (node.frozen, node.frozen_bitcoin) =
                    (Some(state.chain.view.clone()), Some(state.bitcoin.blocks.clone()))
            }
            3 | 4 => node.no_receipts = true,
            5 | 6 => node.stale_receipts = true,
            7 => node.no_past_state = true,
            8 => {
                node.send_error = Some(
                    ["nonce too low", "already known", "gremlins", "txpool is full"]
                        [state.random.usize(..4)],
                )
            }
            9..=12 => {
                node.wrong_state = state.random.choice(WrongState::ALL);
                node.no_receipts = state.random.bool();
            }
            13 => {
                node.hidden_nonce = state.random.choice(&state.chain.seen).map(|tx| tx.body.nonce)
            }
            _ => {}
        }
        state.nodes[index] = node;
    }

    async fn faulty_steps(self: &Rc<Self>, steps: usize) {
        for _ in 0..steps {
            if self.chance(0.25) {
                self.submit(self.new_request());
            }
            if self.chance(self.put_rate) {
                self.put_key();
            }
            let repeat = self.requests.borrow().last().cloned();
            repeat
                .filter(|_| self.chance(0.05))
                .into_iter()
                .for_each(|request| self.submit(request));
            for _ in 0..[0, 0, 0, 0, 0, 0, 0, 1, 1, 2][self.pick(..10)] {
                self.reconcile();
            }
            if self.chance(0.2) {
                self.disturb_chain();
            }
            if self.chance(0.1) {
                self.disturb_node();
            }
            let step = BLOCK_TIME / STEPS_PER_BLOCK;
            let before_crash = step.mul_f64(self.pick(..1000) as f64 / 1000.0);
            sleep(before_crash).await;
            if self.chance(0.2) {
                self.crash_one();
            }
            sleep(step - before_crash).await;
            if self.chance(1.0 / f64::from(STEPS_PER_BLOCK)) {
                let full = self.chance(0.85);
                self.world.lock().mine(full);
                self.world.check().await;
            }
        }
    }

    /// The table goes back to a backup, under a new identity, and forgets what it did since.
    async fn faulty_steps_then_restore(self: &Rc<Self>) {
        self.faulty_steps(FAULTY_STEPS / 3).await;
        let dir = tempfile::tempdir().unwrap();
        let backup = dir.path().join("backup").to_str().unwrap().to_owned();
        self.world.lock().database.vacuum_into(&backup).unwrap();
        let cancelled = self.world.lock().audit.cancelled.clone();
        self.faulty_steps(FAULTY_STEPS / 3).await;
        self.restart_everything();
        {
            let mut state = self.world.lock();
            state.database.restore_from(&backup).unwrap();
            state.table_id += 1;
            state.index_answers.clear();
            state.audit.confirmed.clear();
            state.audit.cancelled = cancelled;
            // The budget is forgotten too.
            state.audit.days_begun += 1;
        }
        self.faulty_steps(FAULTY_STEPS / 6).await;
    }

    async fn heal(self: &Rc<Self>) {
        {
            let state = &mut *self.world.lock();
            state.faults = Faults::default();
            state.nodes.fill(NodeState::default());
            state.bitcoin.heal(self.world.senders.len());
            (state.chain.base_fee, state.chain.least_tip) = (GWEI, 0);
            state
                .chain
                .new_balances
                .extend(self.world.senders.iter().map(|sender| (*sender, 100 * ETHER)));
        }
        // Clients repeat what was never answered.
        for request in self.requests.take() {
            self.world.auditor.accept(&Tenant::default(), NETWORK, &request).await.unwrap();
        }
        let expected = self.world.lock().audit.keys.clone();
        for (name, keys) in expected {
            if self.world.lock().table_id > 0 {
                wake(&self.world.auditor, &name).await;
            }
            for key in keys {
                put(&self.world.auditor, &name, &key).await.unwrap();
            }
        }
    }
}

fn draw_setup(usual: Setup, random: &mut fastrand::Rng) -> (Setup, Faults) {
    let tight = if usual.is_bitcoin { 60_000 } else { ETHER / 500 };
    let budget = if random.u8(..6) == 0 { tight } else { usual.caps.daily_budget };
    let setup = Setup {
        is_bitcoin: usual.is_bitcoin,
        lanes: if random.u8(..5) == 0 { 2 } else { 1 },
        nodes: random.usize(1..=2),
        caps: Caps { daily_budget: budget, ..usual.caps },
        part_bytes: [9_000, 20_000][random.usize(..2)],
        max_wait: Duration::from_secs(if random.u8(..8) == 0 { 6 } else { 0 }),
    };
    let mut rate = |most: f64| [0.0, most / 5.0, most][random.usize(..3)];
    (
        setup,
        Faults {
            refused: rate(0.05),
            answer_lost: rate(0.05),
            stall: rate(0.004),
            index_lag: rate(0.5),
        },
    )
}

/// Returns the hash of each transaction sent, by which two runs can be compared.
async fn simulate(usual: Setup, seed: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(!seed);
    let (setup, faults) = draw_setup(usual, &mut random);
    let world = World::new(seed, setup);
    // The first tick comes before any backup.
    world.round().await;
    world.lock().faults = faults;
    if random.u8(..4) == 0 {
        world.lock().chain.max_tx_bytes = 18_000;
        world.lock().bitcoin.max_vbytes = 5_000;
    }
    world.lock().chain.is_rollup = random.u8(..3) == 0;
    let run = Rc::new(Run {
        world,
        processes: RefCell::default(),
        invocations: RefCell::default(),
        requests: RefCell::default(),
        put_rate: if !usual.is_bitcoin && random.u8(..3) == 0 { 0.15 } else { 0.0 },
    });
    run.restart_everything();
    let restored = random.u8(..6) == 0;
    match restored {
        true => run.faulty_steps_then_restore().await,
        false => run.faulty_steps(FAULTY_STEPS).await,
    }
    run.heal().await;

    let world = &run.world;
    let mut recovering = restored;
    for block in 0.. {
        if !recovering && world.is_settled().await {
            break;
        }
        assert!(
            block < HEALING_BLOCKS * (1 + usize::from(setup.is_bitcoin)),
            "not everything landed: {:?}\n{:?}",
            world.unfinished().await,
            world.lanes().await
        );
        assert!(
            restored || world.lanes().await.iter().all(|lane| lane.halt.is_none()),
            "a lane halted for no reason"
        );
        if block % 10 == 9 && setup.caps != usual.caps {
            world.lock().audit.days_begun += 1;
            sleep(Duration::from_secs(86_400)).await;
        }
        if recovering {
            let operator = world.process();
            let recovery = operator.recover(&operator.networks()[0]);
            // The operator's command may die at any point, too.
            let patience = Duration::from_millis(if run.chance(0.3) {
                run.pick(..1_500) as u64
            } else {
                60_000
            });
            let outcome = tokio::time::timeout(patience, recovery).await;
            tracing::info!(?outcome, "recovering");
            recovering = !matches!(outcome, Ok(Ok(Recovery::Done { .. } | Recovery::NotNeeded)));
        }
        world.blocks(1).await;
    }
    run.restart_everything();
    world.check_the_end().await;
    if !restored && world.lock().audit.days_begun == 0 {
        for (place, lane) in world.lanes().await.iter().enumerate() {
            let state = world.lock();
            let paid = paid(&state.chain, world.senders[place]) + state.bitcoin.paid(place);
            assert_eq!(lane.ledger.spent(0), paid, "the ledger differs from the receipts");
        }
    }
    let state = world.lock();
    let hashes = state.chain.seen.iter().map(|tx| tx.hash.to_string());
    hashes.chain(state.bitcoin.seen.iter().map(|tx| tx.id.to_string())).collect()
}

fn run_seed(usual: Setup, seed: u64) -> Vec<String> {
    // Logged either way, or the SDK would draw other random numbers for its spans in a replay.
    static LOG: Once = Once::new();
    LOG.call_once(|| {
        let log = tracing_subscriber::fmt().without_time();
        match seeds().count() {
            1 => log.with_test_writer().init(),
            _ => log.with_writer(std::io::sink).init(),
        }
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let outcome = LocalSet::new().block_on(&runtime, simulate(usual, seed));
        assert!(!PANICKED.take(), "a process panicked");
        outcome
    }));
    outcome.unwrap_or_else(|_| {
        panic!("replay with L1W_SEEDS={seed}..{} cargo test --workspace --test sim seeds", seed + 1)
    })
}

thread_local! {
    /// The runtime swallows the panics of spawned tasks.
    static PANICKED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

fn seeds() -> Range<u64> {
    let range = std::env::var("L1W_SEEDS").unwrap_or("0..100".into());
    let (first, end) = range.split_once("..").expect("L1W_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn all_seeds_keep_the_invariants_and_land_everything_on_ethereum() {
    run_seeds(Setup::default());
}

#[test]
fn all_seeds_keep_the_invariants_and_land_everything_on_bitcoin() {
    run_seeds(Setup::bitcoin());
}

fn run_seeds(usual: Setup) {
    let seeds = seeds();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICKED.set(true);
        report(panic);
    }));
    let next = AtomicU64::new(seeds.start);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                let claim = || Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed));
                std::iter::from_fn(claim).for_each(|seed| drop(run_seed(usual, seed)));
            });
        }
    });
}

#[test]
fn a_seed_replays_exactly() {
    for (usual, seed) in [Setup::default(), Setup::bitcoin()].into_iter().cycle().zip(0..6) {
        let first = run_seed(usual, seed);
        assert!(!first.is_empty());
        assert_eq!(first, run_seed(usual, seed));
    }
}
