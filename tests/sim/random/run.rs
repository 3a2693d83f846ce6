//! Clients and functions at work, while faults strike.

use std::cell::{Cell, RefCell};
use std::ops::RangeBounds;
use std::rc::Rc;
use std::time::Duration;

use l1w_engine::model::{JobId, Tenant};
use l1w_engine::{Entry, Mode, Submission};
use l1w_tests::data;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::sleep;

use crate::datasets::{put, wake};
use crate::world::{BLOCK_TIME, NETWORK, Process, World, deadline};

const STEPS_PER_BLOCK: u32 = 4;

type Request = (Tenant, Vec<Submission>);

pub struct Run {
    pub world: World,
    /// The warm processes, which invocations share as they do a Lambda sandbox's caches.
    processes: RefCell<Vec<Rc<Process>>>,
    invocations: RefCell<Vec<AbortHandle>>,
    /// What clients have sent, and may send again.
    requests: RefCell<Vec<Request>>,
    /// The chance at each step that a client puts a key in a dataset.
    put_rate: f64,
    /// The chance at each step that an operator does something.
    operation_rate: f64,
    /// The most by which a process's clock is off, in milliseconds.
    skew: usize,
    last_amount: Cell<u128>,
}

impl Run {
    pub fn new(world: World, random: &mut fastrand::Rng) -> Rc<Self> {
        let run = Self {
            put_rate: if !world.setup.is_bitcoin && random.u8(..3) == 0 { 0.15 } else { 0.0 },
            operation_rate: if random.u8(..4) == 0 { 0.1 } else { 0.0 },
            // AWS refuses requests from a clock that is further off.
            skew: [0, 0, 0, 2_000, 300_000][random.usize(..5)],
            world,
            processes: RefCell::default(),
            invocations: RefCell::default(),
            requests: RefCell::default(),
            last_amount: Cell::new(1_000),
        };
        run.restart_everything();
        Rc::new(run)
    }

    pub fn next_amount(&self) -> u128 {
        self.last_amount.replace(self.last_amount.get() + 1)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.world.lock().random.f64() < probability
    }

    pub fn pick(&self, range: impl RangeBounds<usize>) -> usize {
        self.world.lock().random.usize(range)
    }

    pub fn invoke<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        function: impl FnOnce(Rc<Self>, Rc<Process>) -> F,
    ) {
        let process = self.processes.borrow()[self.pick(..2)].clone();
        let task = spawn_local(function(self.clone(), process));
        self.invocations.borrow_mut().push(task.abort_handle());
    }

    fn new_request(&self) -> Request {
        // The tenants use the same keys.
        let tenant: Tenant = ["default", "default", "other"][self.pick(..3)].parse().unwrap();
        let number = self.requests.borrow().iter().filter(|(of, _)| *of == tenant).count();
        // A large request takes several of DynamoDB's transactions to accept, and to claim.
        let items = if self.chance(0.006) { self.pick(101..140) } else { self.pick(1..5) };
        let submission = |item: usize| {
            let serial = number * 1_000 + item;
            let payload = match self.pick(if items > 100 { 4..200 } else { 0..40 }) {
                0 => data::random(serial as u64, self.pick(9_000..30_000)),
                1..=4 => data::random(serial as u64, self.pick(1..2_000)),
                5..=8 => "equal payloads under different keys".into(),
                _ => data::ledger_row(serial),
            };
            if self.chance(0.15) {
                let key = format!("anchor {serial}");
                self.world.lock().audit.expect_anchor(&tenant, key.clone(), &payload);
                return Submission { key: Some(key), entry: Entry::plain(payload) }
                    .in_mode(Mode::Anchor);
            }
            self.world.announce_for(&tenant, serial.to_string(), payload).1
        };
        let request = (tenant.clone(), (0..items).map(submission).collect());
        self.requests.borrow_mut().push(request.clone());
        request
    }

    /// Its doorbell may be lost, late or repeated.
    fn submit(self: &Rc<Self>, (tenant, request): Request) {
        self.invoke(|run, api| async move {
            let Ok(accepted) = api.accept(&tenant, NETWORK, &request).await else {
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
                run.cancel(tenant, ids[0]);
            }
        });
    }

    fn put_key(self: &Rc<Self>) {
        let (name, key) = (["a", "b"][self.pick(..2)], self.pick(..1_000).to_string());
        self.world.lock().audit.keys.entry(name.into()).or_default().insert(key.clone());
        self.invoke(|_, api| async move { drop(put(&api, name, &key).await) });
    }

    fn cancel(self: &Rc<Self>, tenant: Tenant, id: JobId) {
        self.world.lock().audit.cancels_asked.insert(id);
        self.invoke(|run, api| async move {
            sleep(Duration::from_millis(run.pick(..400) as u64)).await;
            if api.cancel(&tenant, id).await == Ok(Some(true)) {
                run.world.lock().audit.cancelled.insert(id);
            }
        });
    }

    fn reconcile(self: &Rc<Self>) {
        self.invoke(|_, reconciler| async move {
            reconciler.reconcile_once().await;
        });
    }

    fn crash_one(&self) {
        let mut invocations = self.invocations.borrow_mut();
        invocations.retain(|task| !task.is_finished());
        if !invocations.is_empty() {
            invocations[self.pick(..invocations.len())].abort();
        }
    }

    pub fn restart_everything(&self) {
        self.invocations.take().iter().for_each(AbortHandle::abort);
        let skew = || self.pick(..=2 * self.skew) as i64 - self.skew as i64;
        self.processes
            .replace((0..2).map(|_| Rc::new(self.world.process_with_skew(skew()))).collect());
    }

    pub async fn faulty_steps(self: &Rc<Self>, steps: usize) {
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
            if self.chance(self.operation_rate) {
                self.operate();
            }
            if self.world.setup.retention.is_some() && self.chance(0.2) {
                self.world.delete_expired_blobs();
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

    /// Clients repeat what was never answered.
    pub async fn repeat_requests(&self) {
        for (tenant, request) in self.requests.take() {
            self.world.auditor.accept(&tenant, NETWORK, &request).await.unwrap();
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

    /// A restore undoes cancels, while retention may have deleted the payloads. The log then asks for
    /// those jobs to be cancelled again.
    pub async fn repeat_cancels(&self) {
        let asked = self.world.lock().audit.cancels_asked.clone();
        for job in self
            .world
            .auditor
            .store
            .jobs(&Vec::from_iter(asked))
            .await
            .unwrap()
            .into_iter()
            .flatten()
        {
            self.world.auditor.cancel(&job.tenant, job.id).await.unwrap();
        }
    }
}
