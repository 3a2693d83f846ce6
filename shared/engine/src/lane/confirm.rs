//! Marks the jobs of a final batch CONFIRMED.

use l1w_sender::{BatchEvent, Event};

use super::Pass;
use crate::model::{BatchId, Confirmation, JobId, Members};
use crate::{Engine, Error, Result};

/// A confirmation names each part of its batch, and one DynamoDB transaction holds 4 MB.
const PART_NAMES_AT_ONCE: usize = 25_000;

impl Pass<'_> {
    /// Each job's write is conditional, so this resumes where it stopped. The batch leaves the index last.
    pub(super) async fn confirm(&mut self, id: BatchId) -> Result<()> {
        self.commit().await?;
        let (engine, batch) = (self.driver.engine, self.batch(id)?);
        let has_plan = batch.candidates > 0;
        if let Some(members) = Members::of(batch).filter(|_| has_plan) {
            match engine.plan_of(batch).await {
                Ok(plan) => {
                    let claims = plan.claims(id).into_iter().zip(&plan.0);
                    let mut confirmations =
                        claims.filter(|((_, claim), _)| members.include(claim.slot)).filter_map(
                            |((id, claim), job)| Some((id, members.confirmation(claim, job.size)?)),
                        );
                    engine.confirm_jobs(&mut confirmations).await?;
                    engine.expire_batch(batch, members, &plan).await?;
                    tracing::info!(batch = %id, jobs = members.count(), "confirmed");
                }
                // Retention may have taken it, if the table is a restored one. Status reads do without.
                Err(Error::Corrupt(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.record(Event::Batch(id, BatchEvent::Confirmed)).await?;
        engine.expire(Vec::from_iter(has_plan.then(|| crate::model::keys::plan(id)))).await
    }
}

impl Engine {
    pub(crate) async fn confirm_jobs(
        &self,
        confirmations: &mut (dyn Iterator<Item = (JobId, Confirmation)> + Send),
    ) -> Result<()> {
        let (mut chunk, mut names) = (Vec::new(), 0);
        for confirmation in confirmations {
            names += confirmation.1.tx_hashes.len();
            chunk.push(confirmation);
            if names >= PART_NAMES_AT_ONCE {
                self.store.confirm(&std::mem::take(&mut chunk)).await?;
                names = 0;
            }
        }
        self.store.confirm(&chunk).await
    }
}
