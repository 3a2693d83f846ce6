//! What a doorbell sets off: batches, until the lane has nothing more that is due.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use l1w_sender::limits::GRACE;
use l1w_sender::{ChainView, Wait, age};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::lane::{Backlog, LaneDriver, Scope};
use crate::limits::MAX_BATCH_BYTES;
use crate::model::{Reason, RequestId, Role};
use crate::{Engine, Error, Result};

/// No batch is begun with less time than this in hand.
pub(crate) const WIND_DOWN: Duration = Duration::from_secs(10);

const POLLS_BETWEEN_READS: usize = 6;
/// On a slower chain the next tick comes before the next block.
const LONGEST_BLOCK_AWAITED: Duration = Duration::from_secs(30);

impl Engine {
    /// Whatever is left at `deadline`, or held back, is the reconciler's to find.
    pub fn work<'a>(
        &'a self,
        network: &'a str,
        requests: &'a [RequestId],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<()>> {
        // Boxed, so that it is compiled here once, and not again in each program that awaits it.
        self.drain_lanes(network, requests, false, deadline).boxed()
    }

    /// As `work`, after a call of it has failed. That may have left a batch half made, which this finishes.
    pub fn work_again<'a>(
        &'a self,
        network: &'a str,
        requests: &'a [RequestId],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<()>> {
        self.drain_lanes(network, requests, true, deadline).boxed()
    }

    async fn drain_lanes(
        &self,
        network: &str,
        requests: &[RequestId],
        is_retry: bool,
        deadline: Instant,
    ) -> Result<()> {
        let Some(network) = self.network(network) else {
            tracing::warn!(network, "jobs wait for a network that the settings lack");
            return Ok(());
        };
        let record = self.network_record(network).await?;
        let drivers = self.drivers(network).await?;
        let drains = drivers.iter().filter_map(|driver| {
            let shards = record.shards_of(&driver.all, &driver.id);
            let hints: Vec<_> = requests.iter().filter(|id| shards.contains(&id.shard())).collect();
            (!hints.is_empty()).then_some(async move {
                let backlog = Backlog::hinted(hints.into_iter().copied());
                match driver.drain(backlog, &shards, is_retry, deadline).await {
                    // The nodes have been tried several times already.
                    Err(error @ Error::Nodes(_)) => {
                        tracing::warn!(lane = %driver.id, %error, "left to the reconciler");
                        driver.report(Some(Reason::NodesUnreachable.into())).await
                    }
                    outcome => outcome,
                }
            })
        });
        let outcomes = timeout_at(deadline, join_all(drains)).await.unwrap_or_default();
        outcomes.into_iter().collect()
    }
}

impl LaneDriver<'_> {
    async fn drain(
        &self,
        mut backlog: Backlog,
        shards: &[usize],
        mut may_have_batch: bool,
        deadline: Instant,
    ) -> Result<()> {
        let patience = (self.network.block_time.min(LONGEST_BLOCK_AWAITED) * 2).max(GRACE);
        let mut give_up = Instant::now() + patience;
        while Instant::now() + WIND_DOWN < deadline {
            self.peek(&mut backlog, shards).await?;
            if backlog.oldest().is_none() && !may_have_batch {
                break;
            }
            let step = async {
                let mut pass = self.observe(Scope::Unsigned).await?;
                let outcome = pass.run_with(&mut backlog, Role::Worker, deadline).await?;
                Ok((outcome, pass.view))
            };
            let (wait, view) = match step.await {
                Ok((outcome, view)) if outcome.blocked.is_none() => (outcome.backlog_wait, view),
                Ok((outcome, view)) => {
                    self.report(outcome.blocked).await?;
                    (outcome.backlog_wait, view)
                }
                Err(Error::Overtaken) => (Some(Wait::Busy), ChainView::default()),
                Err(error) => return Err(error),
            };
            may_have_batch &= wait == Some(Wait::Busy);
            match wait {
                None => give_up = Instant::now() + patience,
                Some(Wait::NextBlock)
                    if self.await_block(&view, &mut backlog, shards, give_up).await? => {}
                Some(Wait::Busy) if Instant::now() < give_up => sleep(self.poll_interval()).await,
                Some(_) => break,
            }
        }
        Ok(())
    }

    fn poll_interval(&self) -> Duration {
        (self.network.block_time / 16).clamp(Duration::from_millis(50), Duration::from_secs(1))
    }

    /// Zero on a fast chain, whose timestamps are too coarse to tell.
    fn time_to_next_block(&self, view: &ChainView) -> Duration {
        let now = self.engine.now();
        let made = view.head_time.filter(|made| *made <= now && view.block_time > GRACE);
        made.map_or(Duration::ZERO, |made| view.block_time.saturating_sub(age(now, made)))
    }

    /// Reads payloads meanwhile. False if neither a block nor a full batch comes in time.
    async fn await_block(
        &self,
        view: &ChainView,
        backlog: &mut Backlog,
        shards: &[usize],
        give_up: Instant,
    ) -> Result<bool> {
        if self.network.block_time > LONGEST_BLOCK_AWAITED {
            return Ok(false);
        }
        let was_full = backlog.exceeds_a_batch();
        let block_is_due = Instant::now() + self.time_to_next_block(view);
        for poll in 0usize.. {
            let next = Instant::now() + self.poll_interval();
            if next > give_up {
                break;
            }
            if poll.is_multiple_of(POLLS_BETWEEN_READS) {
                if poll > 0 && !was_full {
                    self.peek(backlog, shards).await?;
                }
                if backlog.exceeds_a_batch() && !was_full {
                    return Ok(true);
                }
                self.load(backlog, MAX_BATCH_BYTES).await?;
            }
            sleep_until(next).await;
            if next >= block_is_due && self.chain().has_moved_since(&self.id.sender, view).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
