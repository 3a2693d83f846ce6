use std::ops::Range;

use async_trait::async_trait;
use l1w_records::RecordStore;

use crate::Result;
use crate::model::{BatchId, Claim, Confirmation, Job, JobId, Tenant};

/// Adds jobs to a store of records. They are items of their own, which are updated in place.
#[async_trait]
pub trait Store: RecordStore {
    /// About `limit` of a tenant's last jobs within `orders`, newest first, and the order from which
    /// on none is left out. It lags as `list` does.
    async fn jobs_of(
        &self,
        tenant: &Tenant,
        orders: Range<u64>,
        limit: usize,
    ) -> Result<(Vec<JobId>, u64)>;

    /// The jobs that hold a claim of this batch. It reads the whole table.
    async fn jobs_claimed_by(&self, batch: BatchId) -> Result<Vec<Job>>;

    async fn jobs(&self, ids: &[JobId]) -> Result<Vec<Option<Job>>>;

    /// As `jobs`, by the ids of idempotency keys: where one is an alias, the job that it names.
    async fn jobs_of_keys(&self, key_ids: &[JobId]) -> Result<Vec<Option<Job>>>;

    /// Makes the first id of each pair an alias of the second, unless it is taken. Says which are now.
    async fn insert_aliases(&self, aliases: &[(JobId, JobId)]) -> Result<Vec<bool>>;

    /// Stores each job whose id is free, and says which were.
    async fn insert_jobs(&self, jobs: &[Job]) -> Result<Vec<bool>>;

    /// Claims each job that is waiting, and says which now hold this claim and are not confirmed.
    async fn claim(&self, claims: &[(JobId, Claim)]) -> Result<Vec<bool>>;

    /// Cancels a job that is waiting, and says whether it is cancelled now.
    async fn cancel(&self, id: JobId) -> Result<bool>;

    /// Confirms each job that is neither confirmed nor cancelled.
    async fn confirm(&self, confirmations: &[(JobId, Confirmation)]) -> Result<()>;
}
