//! Brings a table that has forgotten some of its transactions level with the chain.
//!
//! First each lane uses up every nonce that a forgotten transaction could still land on, and waits for
//! finality (`l1w_sender::recovery`). Then its history is read, a little at a time. Each unknown transaction
//! leads to its batch's roster, from which the requests and their keys are made anew, and cancels are made
//! again. Each step stores how far it has got, so the command may die at any point and be run again.

mod checkpoint;
mod contents;
mod history;
mod keys;
mod reinstate;
mod unpublished;

use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use l1w_records::Written;
use l1w_sender::recovery::{Step, next_step};
use l1w_sender::{BatchEvent, Content, Event};
use tokio::time::Instant;

use self::checkpoint::Checkpoint;
pub use self::contents::BlobReader;
use self::unpublished::Unpublished;
use crate::lane::{Pass, Scope};
use crate::model::Reason;
use crate::{Engine, Error, Network, Result};

/// How long one step follows a lane's transactions.
const STEP_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    NotNeeded,
    /// Call again after a block.
    Waiting(Reason),
    /// So many jobs were found on chain, and the network has resumed.
    Done {
        matched: usize,
    },
}

impl Engine {
    pub fn recover<'a>(&'a self, network: &'a Network) -> LocalBoxFuture<'a, Result<Recovery>> {
        self.recover_with(network, None)
    }

    /// `blobs` is needed only for a batch in blobs that has no roster. Without it, such a batch may be an error.
    pub fn recover_with<'a>(
        &'a self,
        network: &'a Network,
        blobs: Option<&'a dyn BlobReader>,
    ) -> LocalBoxFuture<'a, Result<Recovery>> {
        self.recovery_step(network, blobs).boxed_local()
    }

    async fn recovery_step(
        &self,
        network: &Network,
        blobs: Option<&dyn BlobReader>,
    ) -> Result<Recovery> {
        // Before the lanes, so that a step which rests on lanes of an earlier recovery stores nothing.
        let mut checkpoint = Checkpoint::read(self, network).await?;
        let drivers = self.drivers(network).await?;
        let mut passes = Vec::new();
        for driver in &drivers {
            let mut pass = driver.observe(Scope::Due).await?;
            let blocked = pass.run(Instant::now() + STEP_TIME).await?.blocked;
            passes.push((pass, blocked.map(|blockage| blockage.reason)));
        }
        if !passes.iter().any(|(pass, _)| pass.situation().needs_recovery()) {
            return Ok(Recovery::NotNeeded);
        }
        // Either a lane halted after this one was observed, or someone else's recovery has just ended.
        for (pass, _) in passes.iter_mut().filter(|(pass, _)| !pass.situation().needs_recovery()) {
            pass.observe_again().await?;
            if !pass.situation().needs_recovery() {
                return Ok(Recovery::NotNeeded);
            }
        }
        let mut waiting = None;
        for (pass, blocked) in &mut passes {
            if !pass.use_up_nonces().await? {
                let blocked = blocked.filter(|reason| *reason != Reason::Paused);
                waiting = waiting.or(blocked).or(Some(Reason::AwaitingFinality));
            }
        }
        if let Some(reason) = waiting {
            return Ok(Recovery::Waiting(reason));
        }

        let mut passes = Vec::new();
        for driver in &drivers {
            let pass = driver.observe(Scope::Unsigned).await?;
            if next_step(pass.situation()) != Step::ReadHistory {
                return Ok(Recovery::Waiting(Reason::AwaitingFinality));
            }
            passes.push(pass);
        }
        checkpoint.adopt_found().await?;
        for driver in drivers.iter().filter(|it| checkpoint.of_lane(&it.id.sender).is_none()) {
            driver.mend_last_batches().await?;
        }
        checkpoint.repeat_cancels().await?;
        let mut unpublished = Unpublished::read(self, &passes).await?;
        let mut has_used_up_enough = true;
        for pass in passes.iter_mut().filter(|_| checkpoint.needs_history).collect::<Vec<_>>() {
            has_used_up_enough &=
                pass.match_history(&mut checkpoint, &mut unpublished, blobs).await?;
        }
        if !has_used_up_enough {
            return Ok(Recovery::Waiting(Reason::AwaitingFinality));
        }
        unpublished.mend(self).await?;
        let matched = checkpoint.matched();
        self.resume(checkpoint, &mut passes).await?;
        Ok(Recovery::Done { matched })
    }

    /// Reopens the batches that never landed, so that they shed the matched jobs, then lifts every
    /// halt in one write.
    async fn resume(&self, checkpoint: Checkpoint<'_>, passes: &mut [Pass<'_>]) -> Result<()> {
        let mut rows = Vec::new();
        for pass in passes {
            // Open ones are written too, so that a process which claimed a matched job cannot seal it.
            let unlanded = pass.lane().batches.iter().map(|batch| (batch.id, batch.candidates));
            for (id, candidates) in Vec::from_iter(unlanded) {
                let event =
                    if candidates > 0 { BatchEvent::Reopened } else { BatchEvent::Abandoned };
                pass.record(Event::Batch(id, event)).await?;
            }
            pass.stage(Event::Resumed)?;
            rows.push(pass.lane_row()?);
        }
        rows.push(checkpoint.into_last_row(self.store.identity().await?)?);
        match self.records().write(rows).await? {
            Written::Yes => Ok(()),
            Written::Stale(_) => Err(Error::Overtaken),
        }
    }
}

impl Pass<'_> {
    /// True once nothing that was signed before can still land, and all that did is final.
    async fn use_up_nonces(&mut self) -> Result<bool> {
        let halt = self.lane().record.halt.as_ref();
        if halt.is_none_or(|halt| halt.recovery_began_at.is_none()) {
            // A forgotten transaction may spend a coin that this table never knew.
            self.rescan().await?;
        }
        loop {
            match next_step(self.situation()) {
                Step::Record(event) => self.record(event).await?,
                Step::SendEmpty(count) => {
                    let id = self.driver.new_batch_id();
                    self.stage_own(id, vec![Content::Empty; count])?;
                    self.run(Instant::now() + STEP_TIME).await?;
                    return Ok(false);
                }
                Step::Wait => return Ok(false),
                Step::ReadHistory => return Ok(true),
            }
        }
    }
}
