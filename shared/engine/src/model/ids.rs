use std::fmt;

use l1w_chain::Digest;
use l1w_tenants::Tenant;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::limits::SHARDS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub Uuid);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whoever chose a request's idempotency keys, such as one of a tenant's databases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(pub u64);

impl Source {
    pub fn named(name: &str) -> Self {
        Self(u64::from_be_bytes(Digest::of(name.as_bytes()).prefix()))
    }
}

impl JobId {
    const NAMESPACE: Uuid = Uuid::from_u128(0x6c31_7772_6974_4572_8a6f_6273_2f76_3100);

    pub fn from_key(tenant: &Tenant, key: &str) -> Self {
        // A tenant's name has no slash, so no two pairs give the same text.
        Self(Uuid::new_v5(&Self::NAMESPACE, format!("{tenant}/{key}").as_bytes()))
    }

    /// For a job that the service makes. A tenant's name is never empty, so no key gives the same.
    pub fn of_own(key: &str) -> Self {
        Self(Uuid::new_v5(&Self::NAMESPACE, format!("/{key}").as_bytes()))
    }

    /// For a key that another source of the same tenant has used first.
    pub(crate) fn of_source(self, source: Source) -> Self {
        Self::of_own(&format!("source/{}/{self}", source.0))
    }

    pub fn shard(self) -> usize {
        usize::from(self.0.as_bytes()[15]) % SHARDS
    }
}
