//! Decides what becomes of the `blob` jobs at the front of a backlog. The job whose turn it is says which sort
//! of batch is next, so neither sort starves.

use l1w_format::Entry;
use l1w_sender::{Load, Wait, hold_back};

use super::blob_batch::{BlobBatch, Offered, gas_beside_blobs};
use super::{Backlog, Pass};
use crate::Result;
use crate::limits::MAX_BLOB_BATCH_BYTES;
use crate::model::{Job, Reason};

pub enum BlobJobs {
    /// They go with the other jobs.
    AsCalldata,
    /// The other jobs go first.
    Later,
    /// Nothing goes now.
    Wait(Wait),
    Now(Vec<Job>, Box<BlobBatch>),
}

impl Pass<'_> {
    pub(super) async fn ask_blob_fee(&mut self) -> Result<()> {
        if !self.view.answers.has_asked_blob_fee {
            self.view.blob_fee = self.driver.chain().blob_fee().await?;
            self.view.answers.has_asked_blob_fee = true;
        }
        Ok(())
    }

    /// How many blobs the lane's next transaction may have on a day with nothing spent, and the gas beside them.
    pub(super) async fn most_blobs(&mut self) -> Result<(usize, u64)> {
        self.ask_blob_fee().await?;
        let gas = gas_beside_blobs(self.driver.chain().data_price(&self.driver.id.sender).await?);
        Ok((self.situation().most_blobs(gas), gas))
    }

    pub(super) async fn place_blob_jobs(&mut self, backlog: &mut Backlog) -> Result<BlobJobs> {
        let (most_blobs, gas) = self.most_blobs().await?;
        if most_blobs == 0 {
            return Ok(BlobJobs::AsCalldata);
        }
        let loaded = self.driver.load(backlog, MAX_BLOB_BATCH_BYTES).await?;
        let (all, leads) = (loaded.len(), loaded.first().is_some_and(|(job, _)| job.item.is_blob));
        let (mut jobs, entries): (Vec<_>, Vec<Entry>) =
            loaded.into_iter().filter(|(job, _)| job.item.is_blob).unzip();
        let Some(summary) = backlog.summary().filter(|_| !jobs.is_empty()) else {
            return Ok(BlobJobs::AsCalldata);
        };

        let at = self.situation();
        let is_affordable =
            |count: &usize| at.first_blob_fees(l1w_sender::Estimate::of_gas(gas), *count).is_ok();
        let offered = Offered {
            entries: &entries,
            most_blobs,
            // If not even one can be paid for now, the jobs wait for it rather than pay more as calldata.
            affordable_blobs: (1..=most_blobs).rfind(is_affordable).unwrap_or(1),
            has_more_waiting: backlog.jobs() > all,
            could_share: jobs.len() < all,
            view: &self.view,
            context: &self.lane().record.context,
        };
        let Some(batch) = self.driver.pack_in_blobs(offered).await? else {
            return Ok(BlobJobs::AsCalldata);
        };
        if !leads {
            return Ok(BlobJobs::Later);
        }
        let is_full =
            batch.entries.len() < jobs.len() || (summary.exceeds_a_batch && jobs.len() > all / 2);
        // A blob costs the same however empty it is, so the end of a burst always waits for the next block.
        if let Some(wait) = hold_back(at, summary, Load { is_full, bytes: 0 }) {
            return Ok(BlobJobs::Wait(wait));
        }

        let call = self.driver.call_to_self(batch.frame());
        let estimate = self.estimate(&call, None).await?.ok_or(Reason::RefusedByNodes.into());
        let count = l1w_format::blobs::count(batch.stream.len());
        Ok(match estimate.and_then(|gas| self.situation().first_blob_fees(gas, count)) {
            Ok(_) => {
                jobs.truncate(batch.entries.len());
                BlobJobs::Now(jobs, batch.into())
            }
            Err(Wait::Blocked(_)) if jobs.len() < all => BlobJobs::Later,
            Err(wait) => BlobJobs::Wait(wait),
        })
    }
}
