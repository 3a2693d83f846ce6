//! The scheduled pass that finishes whatever anyone else dropped.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use l1w_sender::limits::GRACE;
use l1w_sender::{Restriction, Situation, Summary, Wait, age};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::lane::{Backlog, LaneDriver, Pass, Scope};
use crate::model::{Address, Blockage, Reason, Role, Wei, keys};
use crate::work::WIND_DOWN;
use crate::{Engine, Error, Network, Result};

const SHORTEST_ROUND: Duration = Duration::from_secs(1);

/// Work beside the engine's that each round does on a lane, such as publishing its datasets.
#[async_trait]
pub trait LaneTask: Send + Sync {
    /// Starts no work past `until`. `finalized` is the chain's latest final block.
    async fn advance(
        &self,
        lane: &LaneDriver<'_>,
        finalized: u64,
        until: Instant,
    ) -> Result<TaskReport>;
}

#[derive(Default)]
pub struct TaskReport {
    /// Whether the next block may give the task something to do.
    pub busy: bool,
    pub blocked: Option<Reason>,
    /// A failure that holds up neither the rest of the task nor the lane.
    pub error: Option<Error>,
}

/// A lane as the last round found it.
#[derive(Clone, Debug, Default)]
pub struct LaneHealth {
    pub network: String,
    pub sender: Option<Address>,
    pub block_time: Duration,
    /// Whether the next block may give the lane something to do.
    pub busy: bool,
    pub blocked: Option<Reason>,
    pub needs_recovery: bool,
    /// The age of the oldest job that no sealed batch holds, beyond `max_wait`.
    pub oldest_waiting: Duration,
    /// The age of the oldest sealed batch that is not in a block.
    pub oldest_unmined: Duration,
    /// The age of the oldest sealed batch.
    pub oldest_unconfirmed: Duration,
    /// None for a draining lane, or if no node answered.
    pub balance: Option<Wei>,
    pub daily_budget: Wei,
    /// Spent today or reserved.
    pub committed: Wei,
    pub error: Option<Error>,
}

impl Engine {
    /// Makes a round once a block while any work is in flight, and stops by `deadline`.
    pub fn reconcile<'a>(
        &'a self,
        task: &'a dyn LaneTask,
        deadline: Instant,
    ) -> BoxFuture<'a, Vec<LaneHealth>> {
        self.poll_networks(task, deadline).boxed()
    }

    async fn poll_networks(&self, task: &dyn LaneTask, deadline: Instant) -> Vec<LaneHealth> {
        let busy = AtomicUsize::new(0);
        let loops = self.networks().iter().map(|network| self.poll(network, task, &busy, deadline));
        let mut health = join_all(loops).await.concat();
        if let Ok(Err(error)) = timeout_at(deadline, self.check_nothing_is_stranded()).await {
            tracing::error!(%error, "work may be stranded");
            health.push(LaneHealth { error: Some(error), ..LaneHealth::default() });
        }
        health
    }

    async fn poll(
        &self,
        network: &Network,
        task: &dyn LaneTask,
        busy: &AtomicUsize,
        deadline: Instant,
    ) -> Vec<LaneHealth> {
        let interval = network.block_time.max(SHORTEST_ROUND);
        let mut was_busy = false;
        // What the alarms see if not even one round finishes.
        let error = Some(Error::Nodes("a round ran out of time".into()));
        let mut health =
            vec![LaneHealth { network: network.name.clone(), error, ..LaneHealth::default() }];
        loop {
            let next = Instant::now() + interval;
            let Ok(found) = timeout_at(deadline, self.round(network, task, deadline)).await else {
                break;
            };
            health = found;
            let is_busy = health.iter().any(|lane| lane.busy);
            match (std::mem::replace(&mut was_busy, is_busy), is_busy) {
                (false, true) => busy.fetch_add(1, Relaxed),
                (true, false) => busy.fetch_sub(1, Relaxed),
                _ => 0,
            };
            // An idle network keeps looking while another holds this tick open.
            if busy.load(Relaxed) == 0 || next.max(Instant::now()) + WIND_DOWN >= deadline {
                break;
            }
            sleep_until(next).await;
        }
        health
    }

    /// One pass over a network's lanes.
    pub async fn round(
        &self,
        network: &Network,
        task: &dyn LaneTask,
        deadline: Instant,
    ) -> Vec<LaneHealth> {
        let blank = LaneHealth { network: network.name.clone(), ..LaneHealth::default() };
        let drivers = match self.drivers(network).await {
            Ok(drivers) => drivers,
            Err(error) => {
                tracing::error!(network = network.name, %error, "cannot reach the lanes' keys");
                return vec![LaneHealth { error: Some(error), ..blank }];
            }
        };
        let rounds = drivers.iter().map(|driver| async {
            let mut health = LaneHealth { sender: Some(driver.id.sender.clone()), ..blank.clone() };
            match driver.round(&mut health, task, deadline).await {
                Ok(()) => {}
                Err(Error::Overtaken) => health.busy = true,
                Err(error) => {
                    tracing::warn!(lane = %driver.id, %error, "a round failed");
                    health.error = Some(error);
                }
            }
            health
        });
        join_all(rounds).await
    }
}

/// What a round did about the jobs that wait.
enum Swept {
    /// A worker has the lane, or is about to, and reports on it.
    LeftToWorker,
    /// A worker is sealing batches, so only jobs that it passes over can be held back.
    WorkerIsSealing,
    Done(Option<Blockage>),
}

impl LaneDriver<'_> {
    async fn round(
        &self,
        health: &mut LaneHealth,
        task: &dyn LaneTask,
        deadline: Instant,
    ) -> Result<()> {
        let record = self.engine.network_record(self.network).await?;
        let oldest = self.oldest_waiting(&record.shards_of(&self.all, &self.id)).await?;
        let waited = oldest.map(|at| age(self.engine.now(), at));
        health.block_time = self.network.block_time;
        health.oldest_waiting = waited.unwrap_or_default().saturating_sub(self.network.max_wait);

        let blockage = match self.follow_and_sweep(health, task, waited, deadline).await {
            Err(error @ Error::Nodes(_)) => {
                let unfinished =
                    self.engine.store.list(&keys::unfinished_batches(&self.id), 1).await?;
                health.busy = oldest.is_some() || !unfinished.is_empty();
                health.blocked = Some(Reason::NodesUnreachable);
                self.report(health.blocked.map(Blockage::from)).await?;
                return Err(error);
            }
            outcome => outcome?,
        };
        health.blocked = blockage.map(|blockage| blockage.reason);
        self.report(blockage).await
    }

    async fn follow_and_sweep(
        &self,
        health: &mut LaneHealth,
        task: &dyn LaneTask,
        waited: Option<Duration>,
        deadline: Instant,
    ) -> Result<Option<Blockage>> {
        let mut pass = self.observe(Scope::Due).await?;
        health.note(&pass);
        let followed = pass.run(deadline - WIND_DOWN / 2).await?;
        health.needs_recovery = pass.situation().needs_recovery();
        health.busy |= pass.lane().summaries.values().any(|batch| !batch.is_open);
        let task = task.advance(self, pass.view.finalized, deadline - WIND_DOWN).await?;
        health.busy |= task.busy || followed.backlog_wait == Some(Wait::Busy);
        health.error = task.error;

        let blocked =
            pass.recovery_blockage().or(followed.blocked).or(task.blocked.map(Into::into));
        let Some(waited) = waited else { return Ok(blocked) };
        let swept = self.sweep(pass, waited, deadline).await?;
        // What holds up every job is looked at again on the next tick.
        health.busy |= !matches!(swept, Swept::Done(Some(_)));
        Ok(match swept {
            _ if blocked.is_some() => blocked,
            Swept::Done(blocked) => blocked,
            Swept::LeftToWorker => self.engine.blockage(&self.id).await?,
            Swept::WorkerIsSealing => {
                let reported = self.engine.blockage(&self.id).await?;
                reported.filter(|blockage| blockage.from_bytes > 0 && waited >= GRACE)
            }
        })
    }

    /// Batches the jobs that no worker has taken, for about one block.
    async fn sweep<'a>(
        &'a self,
        mut pass: Pass<'a>,
        waited: Duration,
        deadline: Instant,
    ) -> Result<Swept> {
        let Situation { lane, now, .. } = pass.situation();
        let is_sealing = |(at, role)| role == Role::Worker && age(now, at) < GRACE;
        if lane.record.last_seal.is_some_and(is_sealing) {
            return Ok(Swept::WorkerIsSealing);
        }
        if waited < GRACE {
            return Ok(Swept::LeftToWorker);
        }
        let until = (Instant::now() + self.network.block_time.max(GRACE)).min(deadline - WIND_DOWN);
        let mut backlog = Backlog::default();
        loop {
            self.peek(&mut backlog, &pass.shards).await?;
            if backlog.oldest().is_none() {
                return Ok(Swept::Done(backlog.passed_over()));
            }
            let outcome =
                pass.run_with(&mut backlog, Role::Reconciler, deadline - WIND_DOWN / 2).await?;
            match outcome.backlog_wait {
                Some(Wait::Busy) => return Ok(Swept::LeftToWorker),
                None if Instant::now() < until => pass = self.observe(Scope::Unsigned).await?,
                _ => return Ok(Swept::Done(outcome.blocked)),
            }
        }
    }
}

impl LaneHealth {
    fn note(&mut self, pass: &Pass) {
        let at = pass.situation();
        let oldest = |is_counted: fn(&Summary) -> bool| {
            let counted = at.lane.summaries.values().filter(|batch| is_counted(batch));
            counted.map(|batch| age(at.now, batch.opened_at)).max().unwrap_or_default()
        };
        self.oldest_waiting = self.oldest_waiting.max(oldest(|batch| batch.is_open));
        self.oldest_unmined = oldest(|batch| !batch.is_open && batch.mined.is_none());
        self.oldest_unconfirmed = oldest(|batch| !batch.is_open);
        self.needs_recovery = at.needs_recovery();
        self.busy = at.in_flight() > 0
            || at.restriction() == Some(Restriction::ForeignTransaction)
            || !at.lane.is_consistent();
        self.balance = Some(at.view.balance).filter(|_| !pass.shards.is_empty());
        self.daily_budget = at.policy.caps.daily_budget;
        self.committed = at.lane.record.spending.today(at.now) + at.lane.reserved();
    }
}
