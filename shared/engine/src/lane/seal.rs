//! Claims an open batch's candidates and fixes its bytes. Claims are written once, so whoever does
//! this, and whenever, finds the same members.

use std::collections::BTreeSet;

use bytes::Bytes;
use l1w_format::{DataPrice, Entry, blobs};
use l1w_sender::{
    Anchors, BatchEvent, Blobs, Content, ContextUse, Event, Excluded, Frame, Part, Phase, Sealed,
    Wait,
};
use tokio::time::Instant;

use super::Pass;
use super::blob_batch::{BlobBatch, Offered};
use super::encode::{Cut, Encoded, leaves_in};
use crate::model::{Batch, BatchId, Digest, Fate, Job, Plan, Role, Roster, keys};
use crate::{Engine, Error, Result};

/// How a batch's bytes go on chain.
pub enum Layout {
    Frames(Box<Cut>),
    Blobs(Box<BlobBatch>),
}

/// What sealing a batch leads to, and the bytes that must be stored before any record refers to them.
struct Sealing {
    sealed: Sealed,
    context: Option<ContextUse>,
    stored: Vec<(String, Bytes)>,
}

fn gas_unbatched(entries: &[Entry], price: DataPrice) -> u64 {
    entries.iter().map(|entry| price.gas(&entry.data)).sum()
}

impl Engine {
    pub(crate) async fn plan_of(&self, batch: &Batch) -> Result<Plan> {
        let plan = Plan::from_bytes(&self.records().blob(keys::plan(batch.id)).await?);
        match plan.0.len() == batch.candidates {
            true => Ok(plan),
            false => Err(Error::Corrupt(format!("the plan of batch {} is damaged", batch.id))),
        }
    }
}

impl Pass<'_> {
    /// Seals a batch that someone else opened and left.
    pub(super) async fn finish_sealing(&mut self, id: BatchId, role: Role) -> Result<()> {
        let Some(batch) = self.lane().batch(id) else {
            self.view.answers.unopened = Some(Wait::Busy);
            return Ok(());
        };
        let plan = self.driver.engine.plan_of(batch).await?;
        let jobs = self.driver.engine.jobs_at(&plan.slots()).await?;
        self.seal(id, &plan, jobs, None, role).await
    }

    /// `jobs` are the plan's, as far as they exist. `layout` is what the caller that opened the batch still has
    /// in hand.
    pub(super) async fn seal(
        &mut self,
        id: BatchId,
        plan: &Plan,
        jobs: Vec<Option<Job>>,
        layout: Option<Layout>,
        by: Role,
    ) -> Result<()> {
        self.view.answers.backlog = None;
        let started = Instant::now();
        let (members, excluded) = self.claim(id, plan, &jobs).await?;
        let (mut sealed, mut context) = (Sealed { excluded, ..Sealed::default() }, None);
        if !members.is_empty() {
            let jobs = Vec::from_iter(members.iter().map(|(job, _)| *job));
            let layout = match layout.filter(|_| sealed.excluded.is_empty()) {
                Some(layout) => layout,
                None => self.encode_members(&jobs).await?,
            };
            let mut sealing = match layout {
                Layout::Frames(cut) => self.seal_frames(id, *cut)?,
                Layout::Blobs(batch) => self.seal_blobs(id, &batch)?,
            };
            let stream_id = self.driver.records().host.random_id();
            sealed = Sealed { excluded: sealed.excluded, stream_id, ..sealing.sealed };
            context = sealing.context;
            let batch = Batch { phase: Phase::Sealed(sealed.clone()), ..self.batch(id)?.clone() };
            sealing.stored.extend(Roster::new(batch, members).blobs()?);
            self.driver.engine.store.put_blobs(sealing.stored).await?;
            let job_ids = Vec::from_iter(jobs.iter().map(|job| job.id.0));
            let (lane, parts) = (&self.driver.id, sealed.parts.len());
            tracing::info!(batch = %id, %lane, parts, ?job_ids, "sealing");
        }
        let has_blobs = sealed.parts.iter().any(|part| part.content.blobs().is_some());
        self.stage(Event::Batch(id, BatchEvent::Sealed { sealed: sealed.into(), by, context }))?;
        // Proofs can take several blocks. Signed on the old view, the part would seem overdue at once.
        if has_blobs && started.elapsed() > self.view.block_time {
            self.commit().await?;
            self.observe_again().await?;
        }
        Ok(())
    }

    /// Returns the members with their claims, and the others, once every candidate's owner is known.
    async fn claim<'j>(
        &self,
        id: BatchId,
        plan: &Plan,
        jobs: &'j [Option<Job>],
    ) -> Result<(Vec<(&'j Job, Fate)>, Vec<Excluded>)> {
        let claims = Job::claimed(jobs, plan.claims(id));
        let won = self.driver.engine.take_jobs(&claims).await?;
        let members: Vec<_> =
            claims.into_iter().zip(won).filter(|(_, won)| *won).map(|it| it.0).collect();
        let slots = BTreeSet::from_iter(members.iter().map(|(job, _)| job.slot()));
        let others =
            plan.0.iter().enumerate().filter(|(_, candidate)| !slots.contains(&candidate.slot));
        Ok((members, Excluded::runs(&Vec::from_iter(others.map(|(slot, it)| (slot, it.size))))))
    }

    async fn encode_members(&mut self, members: &[&Job]) -> Result<Layout> {
        let driver = self.driver;
        let entries: Vec<_> =
            driver.engine.entries(members).await?.into_iter().collect::<Result<_>>()?;
        if members.iter().all(|job| job.item.is_blob) {
            // The members are fixed, so it is too late to shed some for the budget's sake.
            let most_blobs = match self.most_blobs().await? {
                (0, _) => 0,
                _ => self.situation().blob_limit(),
            };
            let offered = Offered {
                entries: &entries,
                most_blobs,
                affordable_blobs: most_blobs,
                has_more_waiting: false,
                could_share: false,
                view: &self.view,
                context: &self.lane().record.context,
            };
            let batch = driver.pack_in_blobs(offered).await?;
            if let Some(batch) = batch.filter(|batch| batch.entries.len() == members.len()) {
                return Ok(Layout::Blobs(batch.into()));
            }
        }
        let encoded = driver.encode(entries, usize::MAX, &self.lane().record.context).await?;
        if encoded.entries.len() < members.len() {
            return Err(Error::Corrupt("a batch's members are past the format's limits".into()));
        }
        let frames =
            driver.frames(encoded.root, &encoded.packed.stream, self.situation().part_bytes());
        Ok(Layout::Frames(Cut { encoded, frames }.into()))
    }

    /// Keeps them at hand for signing, and gives them with the keys to store them under.
    pub(super) fn adopt_frames(
        &mut self,
        id: BatchId,
        frames: Vec<Bytes>,
    ) -> (Vec<Frame>, Vec<(String, Bytes)>) {
        let named = Vec::from_iter(frames.iter().map(|frame| Frame::of(frame)));
        self.frames = named.iter().map(|frame| frame.digest).zip(frames).collect();
        let stored =
            self.frames.iter().map(|(digest, bytes)| (keys::frame(id, *digest), bytes.clone()));
        (named, stored.collect())
    }

    fn seal_frames(&mut self, id: BatchId, cut: Cut) -> Result<Sealing> {
        cut.check()?;
        let Cut { encoded, frames } = cut;
        let Encoded { entries, root, packed, price, context_state, context, .. } = &encoded;
        let candidate = encoded.context_candidate();
        let copy = candidate.filter(|_| frames.len() == 1).and_then(|candidate| {
            Some((candidate, self.driver.copy_for_context(&encoded, &candidate)?))
        });
        let leaves = leaves_in(entries);
        let anchors = root.map(|root| Anchors {
            count: leaves.len(),
            root: Digest(root),
            is_in_the_clear: true,
        });
        let (frames, mut stored) = self.adopt_frames(id, frames);
        let sealed = Sealed {
            parts: frames.into_iter().map(Content::Frame).map(Part::unsigned).collect(),
            context_candidate: copy.as_ref().map(|(candidate, _)| *candidate),
            anchors,
            gas_unbatched: gas_unbatched(entries, *price),
            ..Sealed::default()
        };
        stored.extend(copy.map(|(candidate, bytes)| (keys::context(id, &candidate), bytes)));
        stored.extend(anchors.map(|anchors| (keys::leaves(anchors.root), leaves.concat().into())));

        let (weight, order) = (price.weight(&packed.stream), packed.order);
        let context = match context {
            None if !context_state.members.is_empty() => {
                Some(ContextUse::Unavailable { generation: context_state.generation })
            }
            _ => candidate.map(|candidate| ContextUse::Compressed { candidate, weight, order }),
        };
        Ok(Sealing { sealed, context, stored })
    }

    /// A batch in blobs is never context, since it does not last.
    fn seal_blobs(&self, id: BatchId, batch: &BlobBatch) -> Result<Sealing> {
        let prove = |blob| self.driver.chain().prove_blob(blob);
        let proven: Vec<_> =
            blobs::fill(&batch.stream).into_iter().map(prove).collect::<Result<_>>()?;
        let (root, hashes) =
            (Digest(batch.root), proven.iter().map(|it| it.versioned_hash).collect());
        let content = Content::Blobs(Blobs { root, hashes, calldata_gas: batch.calldata_gas });
        let sealed = Sealed {
            parts: vec![Part::unsigned(content)],
            gas_unbatched: gas_unbatched(&batch.entries, batch.price),
            ..Sealed::default()
        };
        let mut stored = Vec::from_iter(proven.iter().flat_map(|blob| blob.to_stored(id)));
        stored.push((keys::leaves(root), batch.leaves.concat().into()));
        Ok(Sealing { sealed, context: None, stored })
    }
}
