//! Per-tenant limits. A process takes its allowance from the shared counter a slice at a time, so
//! that no item is written on every request; a slice that it never uses is lost, never exceeded.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use l1w_format::Mode;
use l1w_records::{Millis, Record, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::{Tenant, Tenants};

const LIMITS_LIFETIME: Millis = 5_000;
const SLICES: u64 = 1_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Requests that submit payloads.
    pub requests_per_minute: Option<u64>,
    /// Of new jobs, in one UTC day.
    pub bytes_per_day: Option<u64>,
    /// Of new jobs; None allows all. A dataset counts as `embed`.
    pub modes: Option<BTreeSet<Mode>>,
}

impl Limits {
    pub fn allow(&self, mode: Mode) -> bool {
        self.modes.as_ref().is_none_or(|modes| modes.contains(&mode))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this tenant's limit of {limit} {} is reached; retry in {} s", quota.unit(), retry_after.as_secs() + 1)]
pub struct OverLimit {
    pub quota: Quota,
    pub limit: u64,
    pub retry_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quota {
    Requests,
    Bytes,
}

impl Quota {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Requests => "requests a minute",
            Self::Bytes => "bytes a day",
        }
    }

    fn period(self) -> Millis {
        match self {
            Self::Requests => 60_000,
            Self::Bytes => 86_400_000,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct TenantRecord {
    tenant: Tenant,
    limits: Limits,
}

fn key_of(tenant: &Tenant) -> String {
    format!("tenant#{tenant}")
}

impl Record for TenantRecord {
    fn key(&self) -> String {
        key_of(&self.tenant)
    }
}

#[derive(Default)]
pub struct Quotas {
    limits: Mutex<BTreeMap<Tenant, (Millis, Limits)>>,
    /// The period of each slice in hand, and what is left of it.
    slices: Mutex<BTreeMap<(Tenant, Quota), (u64, u64)>>,
}

impl Tenants {
    pub async fn set_limits(&self, tenant: &Tenant, limits: Limits) -> Result<()> {
        self.records
            .get_or_create(TenantRecord { tenant: tenant.clone(), limits: limits.clone() })
            .await?;
        self.records
            .update(&key_of(tenant), |record: &mut TenantRecord| record.limits = limits.clone())
            .await
            .map(drop)
    }

    pub async fn limits(&self, tenant: &Tenant) -> Result<Limits> {
        let now = self.records.host.now();
        let cached = self.quotas.limits.lock().await.get(tenant).cloned();
        if let Some((_, limits)) = cached.filter(|(at, _)| now.abs_diff(*at) < LIMITS_LIFETIME) {
            return Ok(limits);
        }
        let record = self.records.get::<TenantRecord>(&key_of(tenant)).await?;
        let limits = record.map(|record| record.value.limits).unwrap_or_default();
        self.quotas.limits.lock().await.insert(tenant.clone(), (now, limits.clone()));
        Ok(limits)
    }

    /// Counts `amount` against a limit, unless that would exceed it.
    pub async fn charge(
        &self,
        tenant: &Tenant,
        quota: Quota,
        limit: Option<u64>,
        amount: u64,
    ) -> Result<Result<(), OverLimit>> {
        let Some(limit) = limit else { return Ok(Ok(())) };
        let now = self.records.host.now();
        let period = now / quota.period();
        let ends = (period + 1) * quota.period();
        let mut slices = self.quotas.slices.lock().await;
        let slice = slices.entry((tenant.clone(), quota)).or_default();
        let in_hand = if slice.0 == period { slice.1 } else { 0 };
        let needed = amount.saturating_sub(in_hand);

        let key = format!("usage#{tenant}#{}#{period}", quota.period());
        let mut takes = vec![needed.max(limit / SLICES), needed];
        takes.dedup();
        for take in takes {
            let take = if needed == 0 { 0 } else { take };
            if take == 0 || self.records.store.count_up(&key, take, limit, ends).await? {
                *slice = (period, in_hand + take - amount);
                return Ok(Ok(()));
            }
        }
        Ok(Err(OverLimit { quota, limit, retry_after: Duration::from_millis(ends - now) }))
    }
}
