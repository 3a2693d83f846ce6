//! Functions at work, while faults strike.

use std::cell::{Cell, RefCell};
use std::ops::RangeBounds;
use std::rc::Rc;

use tokio::task::{AbortHandle, spawn_local};
use tokio::time::sleep;

use super::clients::Request;
use crate::datasets::{put, wake};
use crate::world::{BLOCK_TIME, Process, World};

const STEPS_PER_BLOCK: u32 = 4;

pub struct Run {
    pub world: World,
    /// The warm processes, which invocations share as they do a Lambda sandbox's caches.
    processes: RefCell<Vec<Rc<Process>>>,
    invocations: RefCell<Vec<AbortHandle>>,
    /// What clients have sent, and may send again.
    pub requests: RefCell<Vec<Request>>,
    /// A restore may forget a winner, and then the loser may rightly land too.
    pub has_races: Cell<bool>,
    /// The chance that a payload's mode is `blob`.
    pub blob_rate: f64,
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
            blob_rate: [0.0, 0.3, 0.6, 0.95][random.usize(..4)],
            put_rate: if !world.setup.is_bitcoin && random.u8(..3) == 0 { 0.15 } else { 0.0 },
            operation_rate: if random.u8(..4) == 0 { 0.1 } else { 0.0 },
            // AWS refuses requests from a clock that is further off.
            skew: [0, 0, 0, 2_000, 300_000][random.usize(..5)],
            world,
            processes: RefCell::default(),
            invocations: RefCell::default(),
            requests: RefCell::default(),
            has_races: Cell::new(false),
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

    fn put_key(self: &Rc<Self>) {
        let (name, key) = (["a", "b"][self.pick(..2)], self.pick(..1_000).to_string());
        self.world.lock().audit.keys.entry(name.into()).or_default().insert(key.clone());
        self.invoke(|_, api| async move { drop(put(&api, name, &key).await) });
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
            self.act_as_clients();
            if self.chance(self.put_rate) {
                self.put_key();
            }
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

    pub async fn repeat_puts(&self) {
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
