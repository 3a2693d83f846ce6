//! One look at a lane, and all that is decided on it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use l1w_sender::{
    Action, BatchEvent, ChainView, Estimate, Event, Lane, NonceAnswers, Policy, SendState,
    Settlement, Situation, Wait, decide,
};
use tokio::time::Instant;

use super::commit::Staged;
use super::stored::StoredLane;
use super::{Backlog, LaneDriver, Scope};
use crate::model::{Batch, BatchId, Blockage, Digest, Reason, Role};
use crate::{Error, Result};

pub struct Pass<'a> {
    pub driver: &'a LaneDriver<'a>,
    pub policy: Policy,
    pub view: ChainView,
    /// The shards whose jobs the lane takes.
    pub shards: Vec<usize>,
    scope: Scope,
    pub(super) stored: StoredLane,
    pub(super) staged: Option<Staged>,
    /// The frames last read or made, and the calldata last estimated. They only save asking twice.
    pub(super) frames: BTreeMap<Digest, Bytes>,
    pub(super) last_estimate: Option<(Digest, Estimate)>,
}

/// What a pass left undone, and why.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// The first thing that holds up a batch, or the backlog.
    pub blocked: Option<Blockage>,
    /// What the backlog waits for. None if there was none, or if a batch was made of it.
    pub backlog_wait: Option<Wait>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        driver: &'a LaneDriver<'a>,
        scope: Scope,
        stored: StoredLane,
        policy: Policy,
        view: ChainView,
        shards: Vec<usize>,
    ) -> Self {
        let (staged, frames, last_estimate) = (None, BTreeMap::new(), None);
        Self { driver, policy, view, shards, scope, stored, staged, frames, last_estimate }
    }

    pub fn lane(&self) -> &Lane {
        &self.stored.lane
    }

    pub fn situation(&self) -> Situation<'_> {
        let now = self.driver.engine.now();
        Situation { lane: self.lane(), policy: &self.policy, view: &self.view, now }
    }

    pub async fn observe_again(&mut self) -> Result<()> {
        *self = self.driver.observe(self.scope).await?;
        Ok(())
    }

    /// Acts on the batches in scope until only waiting is left. It starts nothing past `until`.
    pub async fn run(&mut self, until: Instant) -> Result<Outcome> {
        self.run_with(&mut Backlog::default(), Role::Reconciler, until).await
    }

    /// As `run`, and makes at most one batch of the backlog.
    pub async fn run_with(
        &mut self,
        backlog: &mut Backlog,
        role: Role,
        until: Instant,
    ) -> Result<Outcome> {
        (self.view.answers.backlog, self.view.answers.unopened) = (backlog.summary(), None);
        let acted = Box::pin(self.act(backlog, role, until)).await;
        let committed = self.commit().await;
        acted.and(committed)?;

        let waits = decide(self.situation()).into_iter().filter_map(|action| match action {
            Action::Wait(wait) => Some(wait),
            _ => None,
        });
        let waits: Vec<_> = waits.collect();
        let blocked = waits.iter().find_map(|wait| match wait {
            Wait::Blocked(reason) => Some(Blockage::from(*reason)),
            Wait::Busy | Wait::NextBlock | Wait::MoreJobs => None,
        });
        let wants_a_batch =
            self.view.answers.backlog.is_some() || self.lane().open_batches().next().is_some();
        Ok(Outcome {
            blocked: blocked.or(backlog.passed_over()),
            backlog_wait: waits.last().copied().filter(|_| wants_a_batch),
        })
    }

    async fn act(&mut self, backlog: &mut Backlog, role: Role, mut until: Instant) -> Result<()> {
        // A part is sent again even if nodes fail to say what became of it. Then the pass ends.
        let mut failed_inspection: Option<(BatchId, Error)> = None;
        let is_work = |action: &Action| !matches!(action, Action::Wait(_));
        while let Some(action) = decide(self.situation()).into_iter().find(is_work) {
            let batch = action.batch();
            let is_unsent = self.staged.as_ref().is_some_and(Staged::has_signatures);
            let has_failed = failed_inspection.as_ref().is_some_and(|(failed, _)| {
                batch != Some(*failed) || matches!(action, Action::Inspect(..))
            });
            if has_failed || (Instant::now() >= until && !is_unsent) {
                break;
            }
            if matches!(action, Action::Confirm(_)) {
                // Confirming yields to the next block.
                until = until.min(Instant::now() + self.driver.network.block_time);
            }
            // One write holds one batch.
            let staged_batch = self.staged.as_ref().map(Staged::batch).filter(|it| *it != batch);
            let (batch, outcome) = match staged_batch {
                Some(staged) => (staged, self.commit().await),
                None => (batch, self.perform(&action, backlog, role).await),
            };
            match (outcome, batch.filter(|id| self.lane().batch(*id).is_some())) {
                (Ok(()), _) => {}
                (Err(error @ Error::Nodes(_)), Some(id))
                    if matches!(action, Action::Inspect(..)) =>
                {
                    failed_inspection = Some((id, error))
                }
                // One batch that is damaged, or in other hands, holds up no other.
                (Err(error @ (Error::Overtaken | Error::Corrupt(_))), Some(id))
                    if !matches!(action, Action::Seal(_)) =>
                {
                    self.set_aside(id, error).await?
                }
                (Err(error), _) => return Err(error),
            }
        }
        failed_inspection.map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn set_aside(&mut self, batch: BatchId, error: Error) -> Result<()> {
        if error == Error::Overtaken {
            self.discard();
        } else {
            tracing::error!(%batch, %error, "a batch is stuck");
            // A search of the chain may yet settle it, if that keeps its place.
            self.commit().await?;
        }
        self.stored.lane.batches.retain(|other| other.id != batch);
        if self.lane().open_batches().next().is_some() {
            self.view.answers.unopened = Some(Wait::Busy);
        }
        Ok(())
    }

    async fn perform(&mut self, action: &Action, backlog: &mut Backlog, role: Role) -> Result<()> {
        match action.clone() {
            Action::Reindex => self.reindex().await,
            Action::Record(event) => self.take_in(event).await,
            Action::ReadBlocks { blocks, for_nonce } => self.read_blocks(blocks, for_nonce).await,
            Action::AskBlobFee => self.ask_blob_fee().await,
            Action::Inspect(batch, nonce) => self.inspect(batch, nonce).await,
            Action::Open => self.open(backlog, role).await,
            Action::Seal(batch) => self.finish_sealing(batch, role).await,
            Action::Sign(batch) => self.sign_next(batch).await,
            Action::SignEmpty(purpose, nonce) => self.sign_empty(purpose, nonce).await,
            Action::Replace(batch, nonce, how) => self.replace(batch, nonce, how).await,
            Action::Broadcast(batch, nonce) => self.broadcast(batch, nonce).await,
            Action::Confirm(batch) => self.confirm(batch).await,
            Action::Wait(_) => Ok(()),
        }
    }

    pub(super) fn batch(&self, id: BatchId) -> Result<&Batch> {
        self.lane().batch(id).ok_or(Error::Overtaken)
    }

    pub(super) fn send_state(&self, batch: BatchId, nonce: u64) -> Result<&SendState> {
        Ok(self.batch(batch)?.part_on(nonce).ok_or(Error::Overtaken)?.1)
    }

    pub(super) fn answers_on(&mut self, nonce: u64) -> &mut NonceAnswers {
        self.view.answers.nonces.entry(nonce).or_default()
    }

    /// Applies what an answer has shown, and drops the answer, which is now spent.
    async fn take_in(&mut self, event: Event) -> Result<()> {
        match &event {
            Event::Batch(_, BatchEvent::Tracked(nonce, _) | BatchEvent::Settled(nonce, _)) => {
                self.answers_on(*nonce).settlement = None
            }
            Event::AccountRead { .. } => self.view.answers.foreign = None,
            _ => {}
        }
        match event.batch() {
            Some(_) => self.stage(event),
            None => self.record(event).await,
        }
    }

    async fn read_blocks(&mut self, blocks: RangeInclusive<u64>, nonce: Option<u64>) -> Result<()> {
        let first_nonce = nonce.unwrap_or(self.lane().record.next_nonce);
        let (chain, sender) = (self.driver.chain(), &self.driver.id.sender);
        let used = Some(chain.nonces_used(sender, first_nonce, blocks).await?);
        match nonce {
            Some(nonce) => self.answers_on(nonce).recent_blocks = used,
            None => (self.view.answers.foreign, self.view.answers.has_read_foreign) = (used, true),
        }
        Ok(())
    }

    async fn inspect(&mut self, batch: BatchId, nonce: u64) -> Result<()> {
        self.answers_on(nonce).is_inspected = true;
        let (chain, send) = (self.driver.chain(), self.send_state(batch, nonce)?);
        let is_recent = |mined: &l1w_chain::Inclusion| mined.block > self.view.finalized;
        let mined = match send.tracking.mined.clone().filter(|mined| !is_recent(mined)) {
            None => chain.inclusion(&self.driver.id.sender, &send.hashes(), None).await?,
            mined => mined,
        };
        let settlement = match mined.filter(is_recent) {
            None => chain.settlement(&self.lane().record, send).await?,
            mined => Settlement::Undecided { search: send.tracking.search.clone(), mined },
        };
        if matches!(settlement, Settlement::LaterNonce(_)) {
            tracing::warn!(%batch, nonce, "no transaction in a final block has used a nonce that is passed");
        }
        self.answers_on(nonce).settlement = Some(settlement);
        Ok(())
    }

    /// Why the lane holds jobs back, if it needs recovery.
    pub fn recovery_blockage(&self) -> Option<Blockage> {
        self.situation().needs_recovery().then_some(Reason::Paused.into())
    }
}
