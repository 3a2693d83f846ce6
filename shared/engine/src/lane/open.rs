//! Chooses the jobs of a lane's next batch, and opens it.

use bytes::Bytes;
use l1w_format::{Draft, FRAME_OVERHEAD};
use l1w_sender::limits::{ECONOMICAL_PART_BYTES, MAX_PARTS, SMALLEST_PART_BYTES};
use l1w_sender::{Event, Load, Purpose, Wait, hold_back};

use super::encode::{Cut, Encoded, leaves_in};
use super::open_blobs::BlobJobs;
use super::seal::Layout;
use super::{Backlog, Pass};
use crate::Result;
use crate::limits::{MAX_BATCH_BYTES, MAX_BLOB_BATCH_BYTES};
use crate::model::{Batch, Candidate, Job, Plan, Reason, Role, Turn, keys};

/// With funds for less gas than this, a lane asks what the least transaction costs before it reads
/// any payload.
const AMPLE_GAS: u128 = 1_000_000;

/// Why some jobs make no batch now.
enum Unfit {
    /// No other jobs would do better.
    Any(Wait),
    /// The first job does not fit, and a smaller one may.
    First(Reason),
}

/// The jobs of the next batch, in its order, and the turn that they use up.
struct Chosen {
    jobs: Vec<Job>,
    layout: Layout,
    leader: Turn,
}

impl Pass<'_> {
    pub(super) async fn open(&mut self, backlog: &mut Backlog, role: Role) -> Result<()> {
        backlog.note_last_seal(self.lane().record.last_seal);
        backlog.last_leader = Turn(self.lane().record.last_leader);
        let Chosen { jobs, layout, leader } = match self.choose(backlog).await? {
            Ok(Some(chosen)) => chosen,
            Ok(None) => {
                self.view.answers.backlog = None;
                return Ok(());
            }
            Err(wait) => {
                self.view.answers.unopened = Some(wait);
                return Ok(());
            }
        };
        let (driver, last_seal) = (self.driver, self.lane().record.last_seal);
        let (id, plan) = (driver.new_batch_id(), Plan(jobs.iter().map(Candidate::of).collect()));
        driver.engine.store.put_blobs(vec![(keys::plan(id), plan.to_bytes().into())]).await?;
        let mut batch = Batch::open(id, driver.id.clone(), driver.engine.now(), &plan.sizes());
        (batch.moments.oldest_job, batch.leader) = (backlog.oldest().unwrap_or(0), leader.0);
        self.record(Event::Added { batch: batch.into(), last_seal }).await?;
        backlog.remove(&plan.slots().into_iter().collect());
        backlog.last_leader = leader;
        self.seal(id, &plan, jobs.into_iter().map(Some).collect(), Some(layout), role).await?;
        backlog.adopt_last_seal(self.lane().record.last_seal);
        Ok(())
    }

    /// The next jobs that fit a transaction and what the lane may spend. A job that does not fit is
    /// passed over, so that it holds up no other. None if no job is left.
    async fn choose(&mut self, backlog: &mut Backlog) -> Result<Result<Option<Chosen>, Wait>> {
        if let Some(wait) = self.cannot_pay_for_anything().await? {
            return Ok(Err(wait));
        }
        let mut room = self.situation().part_bytes();
        loop {
            let driver = self.driver;
            let mut loaded = driver.load(backlog, MAX_BATCH_BYTES).await?;
            let first = loaded.first().map(|(job, _)| (job.request.turn, job.item.salt.is_some()));
            let Some((summary, (leader, is_led_by_anchor))) = backlog.summary().zip(first) else {
                return Ok(Ok(None));
            };
            let all = loaded.len();
            if loaded.iter().any(|(job, _)| job.item.is_blob) {
                match self.place_blob_jobs(backlog).await? {
                    BlobJobs::AsCalldata => {}
                    BlobJobs::Later => {
                        loaded = driver.load(backlog, MAX_BLOB_BATCH_BYTES).await?;
                        let mut bytes = 0;
                        loaded.retain(|(job, _)| {
                            bytes += if job.item.is_blob { 0 } else { job.item.size };
                            !job.item.is_blob && bytes <= MAX_BATCH_BYTES
                        });
                    }
                    BlobJobs::Wait(wait) => return Ok(Err(wait)),
                    BlobJobs::Now(jobs, batch) => {
                        return Ok(Ok(Some(Chosen { jobs, layout: Layout::Blobs(batch), leader })));
                    }
                }
            }
            let context = &self.lane().record.context;
            let exceeds_a_batch = summary.exceeds_a_batch && loaded.len() > all / 2;
            loaded.sort_by_key(|(job, _)| job.item.salt.is_none());
            let (mut jobs, entries): (Vec<_>, Vec<_>) = loaded.into_iter().unzip();
            let anchors = leaves_in(&entries).len();
            let mut draft = driver.draft(entries.clone(), room, context).await?;
            // Else a stream of anchors would keep a payload that fills a part waiting for ever.
            if draft.entries.len() == anchors && anchors < jobs.len() && !is_led_by_anchor {
                jobs.drain(..anchors);
                draft = driver.draft(entries[anchors..].into(), room, context).await?;
            }
            let bytes = draft.packed.bytes();
            let is_full = exceeds_a_batch || draft.entries.len() < jobs.len() || bytes > room;
            if let Some(wait) = hold_back(self.situation(), summary, Load { is_full, bytes }) {
                return Ok(Err(wait));
            }
            match self.fit(draft.finish(Draft::cheapest_to_read_back)?).await? {
                Ok(cut) => {
                    jobs.truncate(cut.encoded.entries.len());
                    return Ok(Ok(Some(Chosen {
                        jobs,
                        layout: Layout::Frames(cut.into()),
                        leader,
                    })));
                }
                Err(Unfit::Any(wait)) => return Ok(Err(wait)),
                Err(Unfit::First(reason)) => backlog.pass_over(&jobs[0], reason),
            }
            driver.peek(backlog, &self.shards).await?;
            // Little money is left, so there is no use in compressing a whole part's worth again.
            room = room.min(ECONOMICAL_PART_BYTES);
        }
    }

    async fn cannot_pay_for_anything(&self) -> Result<Option<Wait>> {
        let at = self.situation();
        let allowance = at.allowance(Purpose::Work);
        if at.opening_fees().is_ok_and(|fees| allowance.amount() / fees.max_fee >= AMPLE_GAS) {
            return Ok(None);
        }
        let least = self.driver.estimate_or_floor(Bytes::new()).await?;
        Ok(at.first_fees(allowance, least).err())
    }

    /// Sheds jobs from a batch, or cuts it finer, until nodes run its first part and the lane can pay.
    async fn fit(&mut self, mut encoded: Encoded) -> Result<Result<Cut, Unfit>> {
        let mut room = usize::MAX;
        loop {
            let (at, stream_bytes) = (self.situation(), encoded.packed.stream.len());
            room = room.min(at.part_bytes());
            let frames = self.driver.frames(encoded.root, &encoded.packed.stream, room);
            let smallest = stream_bytes.div_ceil(MAX_PARTS).max(SMALLEST_PART_BYTES);
            let piece = at.part_bytes().max(smallest).saturating_add(FRAME_OVERHEAD);
            let first = frames[0].slice(..piece.min(frames[0].len()));
            let can_shed = encoded.payloads.len() + usize::from(encoded.root.is_some()) > 1;
            let refused = match smallest {
                SMALLEST_PART_BYTES if !can_shed && first.len() <= smallest => {
                    Unfit::Any(Reason::RefusedByNodes.into())
                }
                _ => Unfit::First(Reason::RefusedByNodes),
            };
            if at.lane.record.sizing.holds_back(smallest.min(first.len()), at.now) {
                return Ok(Err(refused));
            }

            let Some(estimate) =
                self.estimate(&self.driver.call_to_self(first.clone()), None).await?
            else {
                if self.learn_size_limit(&first, smallest).await?.is_some() {
                    return Ok(Err(refused));
                }
                let room = self.situation().part_bytes();
                encoded = self.driver.encode(encoded.entries, room, &encoded.context_state).await?;
                continue;
            };
            let at = self.situation();
            let allowance = match can_shed {
                true => at.allowance(Purpose::Work),
                false => at.allowance_for_frame(estimate, first.len(), stream_bytes),
            };
            let price = at.opening_fees().map_or(0, |fees| fees.max_fee);
            let cost = estimate.cost_at(price) + estimate.margin;
            let can_split = first.len() > ECONOMICAL_PART_BYTES + FRAME_OVERHEAD;
            if cost <= allowance.amount() || !(can_shed || can_split) {
                return Ok(match at.first_fees(allowance, estimate) {
                    Ok(_) => Ok(Cut { encoded, frames }),
                    Err(Wait::Blocked(reason)) => Err(Unfit::First(reason)),
                    Err(wait) => Err(Unfit::Any(wait)),
                });
            }
            let size = stream_bytes.min(first.len()) as u128;
            room = (size.saturating_mul(allowance.amount()) / cost * 9 / 10) as usize;
            if can_shed {
                encoded.entries.pop();
                encoded = self.driver.encode(encoded.entries, room, &encoded.context_state).await?;
            }
        }
    }
}
