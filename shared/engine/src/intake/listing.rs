//! A tenant's jobs, newest first. The index knows only their times, so each status is read.

use std::ops::Range;

use futures::future::try_join_all;

use super::{JobView, Status};
use crate::lane::{LaneDriver, Scope};
use crate::limits::SHARDS;
use crate::model::{Job, Millis, Tenant};
use crate::{Engine, Result};

/// A page ends early once so many jobs have been looked at.
const MAX_EXAMINED: usize = 4_000;
/// Far more than an index lags.
const MARGIN: Millis = 60_000;

pub struct JobFilter {
    pub accepted: Range<Millis>,
    /// From the page before.
    pub cursor: Option<u64>,
    pub limit: usize,
    pub wants: Box<dyn Fn(Status) -> bool + Send + Sync>,
}

#[derive(Default)]
pub struct JobPage {
    pub jobs: Vec<JobView>,
    /// None after the last page.
    pub cursor: Option<u64>,
}

impl Engine {
    pub async fn list_jobs(&self, tenant: &Tenant, filter: &JobFilter) -> Result<JobPage> {
        let mut since = filter.accepted.start;
        if ![Status::Confirmed, Status::Cancelled].into_iter().any(&filter.wants) {
            since = since.max(self.oldest_unfinished().await?.saturating_sub(MARGIN));
        }
        let mut orders = Job::order_at(since)
            ..Job::order_at(filter.accepted.end).min(filter.cursor.unwrap_or(u64::MAX));
        let (mut page, mut examined) = (JobPage::default(), 0);
        while !orders.is_empty() {
            if page.jobs.len() >= filter.limit || examined >= MAX_EXAMINED {
                return Ok(JobPage { cursor: Some(orders.end), ..page });
            }
            let (ids, covered_from) = self
                .store
                .jobs_of(tenant, orders.clone(), filter.limit.max(examined).min(1_000))
                .await?;
            examined += ids.len().max(1);
            let jobs: Vec<_> = self.store.jobs(&ids).await?.into_iter().flatten().collect();
            let views: Vec<_> = jobs
                .iter()
                .map(|job| job.order)
                .zip(self.views(jobs.iter().collect()).await?)
                .collect();
            // A cursor cannot fall between jobs of one instant.
            for instant in views.chunk_by(|a, b| a.0 == b.0) {
                if page.jobs.len() >= filter.limit {
                    return Ok(JobPage { cursor: Some(orders.end), ..page });
                }
                page.jobs.extend(
                    instant
                        .iter()
                        .map(|(_, view)| view)
                        .filter(|view| (filter.wants)(view.status))
                        .cloned(),
                );
                orders.end = instant[0].0;
            }
            orders.end = covered_from;
        }
        Ok(page)
    }

    async fn oldest_unfinished(&self) -> Result<Millis> {
        let mut oldest = self.now();
        for network in self.networks() {
            let drivers = self.drivers(network).await?;
            oldest = try_join_all(drivers.iter().map(LaneDriver::oldest_unfinished))
                .await?
                .into_iter()
                .flatten()
                .fold(oldest, Millis::min);
        }
        Ok(oldest)
    }
}

impl LaneDriver<'_> {
    /// Each place is read before the one that jobs move to.
    async fn oldest_unfinished(&self) -> Result<Option<Millis>> {
        let waiting = self.oldest_waiting(&Vec::from_iter(0..SHARDS)).await?;
        let lane = self.engine.lane_in(&self.id, Scope::Everything).await?;
        let with_jobs = lane.iter().flat_map(|lane| &lane.batches).filter(|it| it.candidates > 0);
        Ok(with_jobs.map(|batch| batch.moments.oldest_job).chain(waiting).min())
    }
}
