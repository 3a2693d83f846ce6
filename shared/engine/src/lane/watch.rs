//! Follows a lane's sealed batches to CONFIRMED.

use tokio::time::Instant;

use super::push::Pushed;
use super::{Facts, LaneRun, age};
use crate::limits::GRACE;
use crate::model::{Batch, BatchSummary, Live, Millis, Part, Phase, Reason, Stored};
use crate::ports::Outlook;
use crate::records::from_json;
use crate::{Error, Result};

/// How many final batches may go without stamps while their lane is busy.
const MAX_UNSTAMPED: usize = 32;

/// What is left after one pass over a lane's sealed batches.
#[derive(Default)]
pub struct Watched {
    /// When the oldest batch that is not done was opened.
    pub oldest: Option<Millis>,
    /// When the oldest batch that is not wholly in blocks was opened.
    pub oldest_unmined: Option<Millis>,
    pub blocked: Option<Reason>,
}

impl BatchSummary {
    /// False while the batch only awaits finality.
    fn needs_a_look(self, outlook: &Outlook) -> bool {
        self.mined
            .is_none_or(|(nonce, block)| nonce >= outlook.mined_nonce || block <= outlook.finalized)
    }
}

impl LaneRun<'_> {
    /// Starts no work past `until`.
    pub async fn watch(&self, facts: &mut Facts, until: Instant) -> Result<Watched> {
        let mut watched = Watched { blocked: self.fill_gap(facts).await?, ..Watched::default() };
        let mut keys = Vec::new();
        for listed in self.records().list_all(&Batch::active_list(&self.id)).await? {
            let summary: BatchSummary = from_json(&listed.key, listed.summary.as_bytes())?;
            watched.oldest.get_or_insert(listed.order);
            if summary.mined.is_none() {
                watched.oldest_unmined.get_or_insert(listed.order);
            }
            if summary.needs_a_look(&facts.outlook) {
                keys.push(listed.key);
            }
        }

        let batches = self.records().get_all::<Batch>(&keys).await?;
        let live = batches.iter().flatten().flat_map(|batch| &batch.parts).filter_map(Part::live);
        facts.lowest_unmined =
            live.filter(|live| live.mined.is_none()).map(|live| live.nonce).min();

        let mut finished = Vec::new();
        for mut batch in batches.into_iter().flatten() {
            if batch.phase != Phase::Sealed || Instant::now() >= until {
                continue;
            }
            match self.follow(&mut batch, facts).await {
                Ok(blocked) => {
                    watched.blocked = watched.blocked.or(blocked);
                    finished.extend(batch.is_final().then_some(batch));
                }
                Err(Error::Overtaken) => {}
                // One damaged batch must not hold up the others.
                Err(error @ Error::Corrupt(_)) => {
                    tracing::error!(batch = %batch.id, %error, "stuck")
                }
                Err(error) => return Err(error),
            }
        }
        // Status reads are right without stamps, so these yield to new batches and to the next block.
        if facts.lane.last_seal.is_some_and(|(at, _)| age(facts.now, at) < GRACE) {
            finished.truncate(finished.len().saturating_sub(MAX_UNSTAMPED));
        }
        let yield_at = until.min(Instant::now() + self.network.block_time);
        for batch in finished {
            self.stamp(batch).await?;
            if Instant::now() >= yield_at {
                break;
            }
        }
        Ok(watched)
    }

    async fn follow(&self, batch: &mut Stored<Batch>, facts: &mut Facts) -> Result<Option<Reason>> {
        let mut blocked = None;
        let mut nonces: Vec<_> =
            batch.parts.iter().filter_map(|part| Some(part.live()?.nonce)).collect();
        nonces.sort();
        for nonce in nonces {
            blocked = blocked.or(self.follow_part(batch, nonce, facts).await?);
        }
        Ok(blocked.or(self.sign_remaining(batch, facts).await?))
    }

    /// A node's count only suggests what to try first: it may be too high or too low.
    async fn follow_part(
        &self,
        batch: &mut Stored<Batch>,
        nonce: u64,
        facts: &mut Facts,
    ) -> Result<Option<Reason>> {
        let Some((place, live)) = batch.live_part(nonce) else { return Ok(None) };
        if nonce >= facts.outlook.mined_nonce && !facts.lane.purse.is_decided(nonce) {
            return match self.push(batch, place, live.clone(), facts).await? {
                Pushed::Unmined(blocked) => Ok(blocked),
                Pushed::NonceUsed => {
                    self.settle(batch, place, Live { mined: None, ..live }, facts).await
                }
            };
        }
        let settled = self.settle(batch, place, live, facts).await;
        let unseen = batch.live_part(nonce).filter(|(_, live)| live.mined.is_none());
        if let (Ok(_) | Err(Error::Nodes(_)), Some((place, live))) = (&settled, unseen)
            && let Pushed::Unmined(Some(blocked)) = self.push(batch, place, live, facts).await?
        {
            return settled.and(Ok(Some(blocked)));
        }
        settled
    }

    /// Stamps are conditional, so this resumes where it stopped. The batch leaves the index last.
    async fn stamp(&self, mut batch: Stored<Batch>) -> Result<()> {
        let plan = match batch.candidates {
            0 => None,
            _ => match self.plan_of(&batch).await {
                // Retention may have taken it, if the table is a restored one. Status needs no stamp.
                Err(Error::Corrupt(_)) => None,
                plan => Some(plan?),
            },
        };
        if let Some(plan) = plan {
            let claims = plan.claims(batch.id).into_iter().zip(&plan.0);
            let stamps: Vec<_> = claims
                .filter(|((_, claim), _)| batch.is_member(claim.slot))
                .filter_map(|((id, claim), job)| Some((id, batch.stamp(claim, job.size)?)))
                .collect();
            self.engine.store.stamp(&stamps).await?;
            self.engine.expire_batch(&batch, &plan).await?;
            tracing::info!(batch = %batch.id, jobs = stamps.len(), "confirmed");
        }
        batch.phase = Phase::Done;
        match self.records().save(&mut batch).await? {
            true => self.engine.expire_plan(&batch).await,
            false => Ok(()),
        }
    }
}
