//! The job that a submission would make, and the id under which its idempotency key is kept.

use l1w_format::Kind;

use super::Submission;
use crate::model::{Job, JobId, Source, Tenant};
use crate::{Engine, Network, Result};

pub struct Draft {
    pub job: Job,
    /// Follows from the idempotency key alone. It is the job's own id too, except for an anchor: a key is
    /// often made from the data, and ids are logged, so such an id would let anyone test a guess.
    pub key_id: JobId,
}

/// What the drafts of one request share.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub tenant: &'a Tenant,
    pub network: &'a Network,
    pub source: Option<Source>,
}

impl Draft {
    /// The key's id and the job's, if they differ.
    pub fn alias(&self) -> Option<(JobId, JobId)> {
        (self.key_id != self.job.id).then_some((self.key_id, self.job.id))
    }
}

impl Engine {
    pub(super) async fn draft(
        &self,
        request: Request<'_>,
        submission: &Submission,
        key_id: Option<JobId>,
        order: u64,
    ) -> Result<Draft> {
        let secret = match submission.entry.kind {
            Kind::AnchorRoot => Some(self.salt_secret().await?),
            _ => None,
        };
        let id = match (key_id, secret) {
            (Some(key_id), Some(secret)) => secret.blind(key_id),
            (Some(key_id), None) => key_id,
            (None, _) => JobId(self.records().host.random_id()),
        };
        let key_id = key_id.unwrap_or(id);
        let mut job = Job::new(id, request.tenant, request.network, &submission.entry, order);
        job.source = request.source;
        if let Some(secret) = secret {
            job.make_anchor(secret.salt_for(key_id, job.digest));
        }
        Ok(Draft { job, key_id })
    }

    /// The job that each of a tenant's idempotency keys has made, if any.
    pub async fn jobs_by_key(&self, tenant: &Tenant, keys: &[String]) -> Result<Vec<Option<Job>>> {
        let ids: Vec<_> = keys.iter().map(|key| JobId::from_key(tenant, key)).collect();
        self.store.jobs_of_keys(&ids).await
    }
}
