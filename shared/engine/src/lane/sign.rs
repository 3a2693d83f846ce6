//! The one path by which a transaction comes to be: it is priced, signed and staged, and it is broadcast
//! only once it is stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use l1w_chain::Call;
use l1w_format::{FRAME_OVERHEAD, blobs, frame_of_blobs};
use l1w_sender::{
    Allowance, Attempt, BatchEvent, BlobOffer, Blobs, Carries, Content, Envelope, Estimate, Event,
    Fees, Frame, Funding, NonceAnswers, Purpose, Replacement, SendState, Wait,
};
use tokio::time::Instant;

use super::commit::Staged;
use super::{LaneDriver, Pass, Scope};
use crate::model::{Batch, BatchId, Digest, Reason, keys};
use crate::ports::Reach;
use crate::{Error, Result};

/// A transaction that lacks only its signature.
struct Unsigned {
    nonce: u64,
    call: Call,
    /// What it holds of its part.
    content: Content,
    carries: Carries,
    funding: Option<Funding>,
    /// Without blobs.
    estimate: Estimate,
    fees: Fees,
    blobs: Option<BlobOffer>,
}

impl Pass<'_> {
    pub(super) async fn sign_next(&mut self, batch: BatchId) -> Result<()> {
        let nonce = self.lane().record.next_nonce;
        let wait = self.sign_first_attempt(batch, Purpose::Work, nonce).await?;
        self.view.answers.unsigned.extend(wait.map(|wait| (batch, wait)));
        Ok(())
    }

    pub(super) async fn sign_empty(&mut self, purpose: Purpose, nonce: u64) -> Result<()> {
        let id = self.driver.new_batch_id();
        match self.sign_alone(id, Content::Empty, purpose, nonce).await? {
            None => {
                tracing::warn!(lane = %self.driver.id, nonce, ?purpose, "sending an empty transaction")
            }
            wait => self.answers_on(nonce).unsigned = wait,
        }
        Ok(())
    }

    /// Stores one transaction as the batch `id`, unless it cannot be signed now.
    pub async fn sign_alone(
        &mut self,
        id: BatchId,
        content: Content,
        purpose: Purpose,
        nonce: u64,
    ) -> Result<Option<Wait>> {
        self.stage_own(id, vec![content])?;
        let outcome = self.sign_first_attempt(id, purpose, nonce).await;
        match outcome {
            Ok(None) => self.commit().await?,
            _ => self.discard(),
        }
        outcome
    }

    /// Stages a batch of the lane's own transactions.
    pub fn stage_own(&mut self, id: BatchId, contents: Vec<Content>) -> Result<()> {
        let batch = Batch::jobless(id, self.driver.id.clone(), self.driver.engine.now(), contents);
        self.stage(Event::Added { batch: batch.into(), last_seal: None })
    }

    /// Signs a batch's first unsigned part, or has it cut smaller, or says what it waits for.
    async fn sign_first_attempt(
        &mut self,
        id: BatchId,
        purpose: Purpose,
        nonce: u64,
    ) -> Result<Option<Wait>> {
        if let Err(reason) = self.situation().opening_fees() {
            return Ok(Some(reason.into()));
        }
        let content = self.batch(id)?.first_unsigned().ok_or(Error::Overtaken)?.clone();
        let call = self.call_for(id, &content).await?;
        let funding = self.driver.chain().fund(self.situation(), &call).await?;
        let estimate = match (self.estimate(&call, funding.as_ref()).await?, &content) {
            (Some(estimate), _) => estimate,
            // Its work is done once it is in a block, even if code at the lane's address reverts it.
            (None, Content::Empty) => self.driver.floor(&[]).await?,
            (None, Content::Frame(frame)) => {
                let smallest = self.batch(id)?.smallest_piece(frame);
                return self.learn_size_limit(&call.data, smallest).await;
            }
            (None, _) => return Ok(Some(Reason::RefusedByNodes.into())),
        };

        let (fees, blobs) = match &content {
            Content::Blobs(blobs) => {
                self.ask_blob_fee().await?;
                let (at, count) = (self.situation(), blobs.hashes.len());
                if at.gives_up_on(self.batch(id)?, blobs, estimate.gas) {
                    return self.move_to_calldata(id, blobs).await.map(|()| None);
                }
                match at.first_blob_fees(estimate, count) {
                    Ok((fees, offer)) => (fees, Some(offer)),
                    Err(wait) => return Ok(Some(wait)),
                }
            }
            _ => {
                let (at, frame) = (self.situation(), content.frame());
                let unsigned_bytes = self.batch(id)?.unsigned_bytes();
                let Allowance { budget, funds } = match frame {
                    Some(frame) => at.allowance_for_frame(estimate, frame.bytes(), unsigned_bytes),
                    None => at.allowance(purpose),
                };
                let funds =
                    funding.as_ref().map_or(funds.saturating_sub(call.value), |coins| coins.spare);
                let smaller = frame.and_then(|frame| at.size_within_a_day(estimate, frame.bytes()));
                match (at.first_fees(Allowance { budget, funds }, estimate), smaller) {
                    (Ok(fees), _) => (fees, None),
                    (Err(_), Some(bytes)) => {
                        return self
                            .stage(Event::Batch(id, BatchEvent::Split(bytes)))
                            .map(|()| None);
                    }
                    (Err(wait), None) => return Ok(Some(wait)),
                }
            }
        };

        let carries = Carries::All;
        let unsigned = Unsigned { nonce, call, content, carries, funding, estimate, fees, blobs };
        let (attempt, funding) = self.sign(unsigned).await?;
        let send = SendState::new(attempt, funding, self.view.finalized).into();
        let daily_budget = self.policy.caps.daily_budget;
        self.stage(Event::Batch(id, BatchEvent::Signed { send, purpose, daily_budget }))?;
        Ok(None)
    }

    /// Makes frames of a batch that was sealed in blobs.
    async fn move_to_calldata(&mut self, id: BatchId, sealed: &Blobs) -> Result<()> {
        let proven = self.driver.engine.proven_blobs(id, sealed).await?;
        let stored = Vec::from_iter(proven.iter().map(|proven| &proven.blob));
        let damaged = |why| Error::Corrupt(format!("the blobs of batch {id} are damaged: {why}"));
        let stream = blobs::open(&stored, sealed.root.0)
            .and_then(|_| blobs::stream_in(&stored))
            .map_err(damaged)?;
        let frames = self.driver.frames(None, &stream, self.situation().part_bytes());
        let (frames, stored) = self.adopt_frames(id, frames);
        self.driver.engine.store.put_blobs(stored).await?;
        tracing::info!(batch = %id, "a batch goes as calldata, since blobs are dearer or refused");
        self.stage(Event::Batch(id, BatchEvent::MovedToCalldata(frames)))
    }

    pub(super) async fn replace(
        &mut self,
        id: BatchId,
        nonce: u64,
        how: Replacement,
    ) -> Result<()> {
        let (content, send) = self.batch(id)?.part_on(nonce).ok_or(Error::Overtaken)?;
        let carries = match how {
            Replacement::Displace(carries) => carries,
            _ => send.newest.carries,
        };
        let has_blobs = match how {
            Replacement::SwitchSort => !send.newest.has_blobs(),
            // A plain one is cheaper, and goes through unless a pool holds the blobs.
            Replacement::Displace(_) if content.blobs().is_some() => false,
            _ => send.newest.has_blobs(),
        };
        let (content, send) = (content.reduced_to(carries), send.clone());
        let call = self.call_for(id, &content).await?;
        // The nonce must be used even if nodes would no longer run the transaction.
        let before = Estimate::behind(&send.newest);
        let fallback = match how {
            Replacement::Displace(_) => {
                Estimate { gas: self.driver.floor(&call.data).await?.gas, ..before }
            }
            _ => before,
        };
        let estimate = self.estimate(&call, send.funding.as_ref()).await?.unwrap_or(fallback);
        if has_blobs {
            self.ask_blob_fee().await?;
        }
        let (at, count) = (self.situation(), content.blobs().map_or(1, |blobs| blobs.hashes.len()));
        let offer = has_blobs.then(|| at.replacement_blob_offer(&send, count)).transpose();
        let prices = offer.and_then(|blobs| {
            Ok((
                at.replacement_fees(&send, estimate.with_blobs(blobs), call.value, has_blobs)?,
                blobs,
            ))
        });
        let prices = match prices {
            _ if how == Replacement::AddGas && estimate.gas <= before.gas => Err(Wait::NextBlock),
            prices => prices.map_err(Wait::from),
        };
        let Ok((fees, blobs)) = prices else {
            self.answers_on(nonce).unsigned = prices.err();
            return Ok(());
        };
        let funding = send.funding;
        let unsigned = Unsigned { nonce, call, content, carries, funding, estimate, fees, blobs };
        let attempt = self.sign(unsigned).await?.0.into();
        let daily_budget = self.policy.caps.daily_budget;
        self.stage(Event::Batch(id, BatchEvent::Replaced { attempt, daily_budget }))
    }

    async fn sign(&mut self, unsigned: Unsigned) -> Result<(Attempt, Option<Funding>)> {
        let Unsigned { nonce, call, content, carries, funding, estimate, fees, blobs } = unsigned;
        let (driver, envelope) =
            (self.driver, Envelope { nonce, gas_limit: estimate.gas, fees, blobs });
        let (signer, sender) = (&*driver.config.signer, &driver.id.sender);
        let hashes = content.blobs().map_or(&[][..], |blobs| &blobs.hashes);
        let (signed, funding) =
            driver.chain().sign(signer, sender, envelope, &call, hashes, funding).await?;
        *self.answers_on(nonce) = NonceAnswers { is_new: true, ..NonceAnswers::default() };
        let attempt = Attempt {
            envelope,
            signed,
            carries,
            calldata: Digest::of(&call.data),
            worst_cost: estimate.with_blobs(blobs).cost_at(fees.max_fee),
            signed_at_block: self.view.head,
        };
        Ok((attempt, funding))
    }

    pub(super) async fn broadcast(&mut self, id: BatchId, nonce: u64) -> Result<()> {
        // A signature leaves the process only after it is stored.
        if self.staged.as_ref().is_some_and(Staged::has_signatures) {
            self.commit().await?;
        }
        let (content, send) = self.batch(id)?.part_on(nonce).ok_or(Error::Overtaken)?;
        let content = content.reduced_to(send.newest.carries);
        let call = self.call_for(id, &content).await?;
        let blobs = match content.blobs() {
            Some(blobs) => self.driver.engine.proven_blobs(id, blobs).await?,
            None => Vec::new(),
        };
        let is_new = self.answers_on(nonce).is_new;
        let reach = if is_new { Reach::FirstToAnswer } else { Reach::EveryNode };
        let send = self.send_state(id, nonce)?;
        let answer = self.driver.chain().broadcast(send, &call, &blobs, reach).await?;
        if is_new {
            tracing::info!(batch = %id, tx = %send.newest.signed.hash, nonce, ?answer, "broadcast");
        }
        self.answers_on(nonce).broadcast = Some(answer);
        Ok(())
    }

    /// None if nodes will not run it, or no block can hold it.
    pub(super) async fn estimate(
        &mut self,
        call: &Call,
        funding: Option<&Funding>,
    ) -> Result<Option<Estimate>> {
        let sender = &self.driver.id.sender;
        let data = (call.to == *sender && funding.is_none()).then(|| Digest::of(&call.data));
        if let Some((_, estimate)) = self.last_estimate.filter(|(last, _)| Some(*last) == data) {
            return Ok(Some(estimate));
        }
        let estimate = self.driver.chain().estimate(sender, call, funding).await?;
        let estimate = estimate.filter(|estimate| estimate.gas <= self.view.market.block_gas);
        self.last_estimate = data.zip(estimate);
        Ok(estimate)
    }

    /// Nodes will not run this frame. Estimates are free, so they are asked for half of it, and so on down
    /// to `smallest`. Says what to wait for if they run none.
    pub(super) async fn learn_size_limit(
        &mut self,
        refused: &Bytes,
        smallest: usize,
    ) -> Result<Option<Wait>> {
        let mut runs = async |bytes: usize| {
            let call = self.driver.call_to_self(refused.slice(..bytes));
            Result::<_>::Ok(self.estimate(&call, None).await?.is_some())
        };
        if refused.len() <= smallest + FRAME_OVERHEAD || !runs(smallest).await? {
            return Ok(Some(Reason::RefusedByNodes.into()));
        }
        let mut bytes = refused.len().div_ceil(2);
        while bytes > smallest && !runs(bytes).await? {
            bytes = bytes.div_ceil(2);
        }
        let bytes = bytes.max(smallest);
        if bytes >= self.situation().part_bytes() {
            return Ok(Some(Reason::RefusedByNodes.into()));
        }
        self.record(Event::SizeLimited(bytes)).await.map(|()| None)
    }

    async fn call_for(&mut self, batch: BatchId, content: &Content) -> Result<Call> {
        Ok(match content {
            Content::Empty => self.driver.call_to_self(Bytes::new()),
            Content::Frame(frame) => self.driver.call_to_self(self.calldata(batch, frame).await?),
            Content::Blobs(blobs) => self.driver.call_to_self(frame_of_blobs(blobs.root.0).into()),
            Content::Transfer { to, value } => {
                Call { to: to.clone(), value: *value, data: Bytes::new() }
            }
            Content::Contract { to, data } => {
                Call { to: to.clone(), value: 0, data: data.clone().into() }
            }
        })
    }

    async fn calldata(&mut self, batch: BatchId, frame: &Frame) -> Result<Bytes> {
        let stored = match self.frames.get(&frame.digest) {
            Some(stored) => stored.clone(),
            None => {
                let key = keys::frame(batch, frame.digest);
                let stored = self.driver.records().blob(key.clone()).await?;
                if Digest::of(&stored) != frame.digest {
                    return Err(Error::Corrupt(format!("{key} does not match its digest")));
                }
                self.frames = BTreeMap::from([(frame.digest, stored.clone())]);
                stored
            }
        };
        let Some(slice) = frame.slice.clone() else { return Ok(stored) };
        let stream_id = self.batch(batch)?.sealed().ok_or(Error::Overtaken)?.stream_id;
        Ok(l1w_format::slice(&stored, stream_id.into_bytes(), slice)?.into())
    }
}

impl LaneDriver<'_> {
    /// Sends one transaction as the batch `id`, unless that exists or it cannot be signed now. Says why
    /// not, if an operator should know.
    pub async fn send_now(
        &self,
        id: BatchId,
        content: Content,
        until: Instant,
    ) -> Result<Option<Reason>> {
        let mut pass = self.observe(Scope::Totals).await?;
        pass.run(until).await?;
        if !pass.situation().admits(&content) {
            return Ok(None);
        }
        let nonce = pass.lane().record.next_nonce;
        match pass.sign_alone(id, content, Purpose::Work, nonce).await? {
            None => pass.run(until).await.map(|_| None),
            Some(Wait::Blocked(reason)) => Ok(Some(reason)),
            Some(_) => Ok(None),
        }
    }
}
