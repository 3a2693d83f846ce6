//! Status is derived, from the job's request to its batch, so nothing is written for a job as it lands.

use std::collections::{BTreeMap, BTreeSet};

use l1w_chain::Carrier;
use l1w_sender::{Carries, Part};

use super::Accepted;
use crate::limits::SHARDS;
use crate::model::{
    Address, Batch, Blockage, Claim, Confirmation, Cost, Hash, Job, JobId, JobState, LaneReport,
    Members, Millis, NetworkRecord, Reason, Tenant,
};
use crate::{Engine, Kind, Mode, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Pending(Reason),
    Mempool(Reason),
    Confirmed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobView {
    pub id: JobId,
    pub key: Option<String>,
    pub network: String,
    pub mode: Mode,
    pub kind: Kind,
    pub status: Status,
    pub tx_hashes: Vec<Hash>,
    pub carrier: Option<Carrier>,
    pub index: Option<usize>,
    pub block: Option<u64>,
    pub accepted_at: Millis,
    pub cost: Option<Cost>,
}

impl JobView {
    fn of(job: &Job, status: Status) -> Self {
        Self {
            id: job.id,
            key: job.item.key.as_ref().and_then(|key| key.text.clone()),
            network: job.request.network.clone(),
            mode: job.item.mode(),
            kind: job.item.kind,
            status,
            tx_hashes: Vec::new(),
            carrier: None,
            index: None,
            block: None,
            accepted_at: Job::accepted_at(job.order()),
            cost: None,
        }
    }

    fn confirmed(job: &Job, confirmation: Confirmation) -> Self {
        Self {
            carrier: confirmation.tx_hashes.first().and_then(Hash::usual_carrier),
            tx_hashes: confirmation.tx_hashes,
            index: Some(confirmation.index),
            block: Some(confirmation.block),
            cost: Some(confirmation.cost),
            ..Self::of(job, Status::Confirmed)
        }
    }

    fn in_batch(job: &Job, claim: Claim, batch: &Batch, blocked: Option<Reason>) -> Self {
        let (members, carrier) =
            (Members::of(batch), batch.parts().first().and_then(Part::carrier));
        if let Some(confirmation) = members.and_then(|all| all.confirmation(claim, job.item.size)) {
            return Self { carrier, ..Self::confirmed(job, confirmation) };
        }
        let sent: Option<Vec<_>> = batch.parts().iter().map(Part::whereabouts).collect();
        let Some((members, sent)) = members.zip(sent) else {
            return Self::of(job, Status::Pending(blocked.unwrap_or(why_partly_sent(batch))));
        };
        let blocks: Option<Vec<u64>> = sent.iter().map(|(_, block)| *block).collect();
        let block = blocks.and_then(|blocks| blocks.into_iter().max());
        let reason = match (block, blocked) {
            (_, Some(Reason::NodesUnreachable)) => Reason::NodesUnreachable,
            (Some(_), _) => Reason::AwaitingFinality,
            (None, None | Some(Reason::Paused)) => Reason::AwaitingInclusion,
            (None, Some(reason)) => reason,
        };
        Self {
            tx_hashes: sent.into_iter().map(|(hash, _)| hash.clone()).collect(),
            carrier,
            index: Some(members.index_of(claim)),
            block,
            ..Self::of(job, Status::Mempool(reason))
        }
    }
}

/// What is left of a part that was cut on its nonce is signed only once the first piece is final.
fn why_partly_sent(batch: &Batch) -> Reason {
    let sends = batch.signed_parts().map(|(_, send)| send);
    let mut cut = sends.filter(|send| send.newest.carries != Carries::All);
    match cut.next() {
        Some(send) if send.tracking.mined.is_some() => Reason::AwaitingFinality,
        Some(_) => Reason::AwaitingInclusion,
        None => Reason::Batching,
    }
}

/// Why a network's lanes cannot send, by address and by shard.
#[derive(Default)]
struct Blockages {
    by_lane: BTreeMap<Address, Blockage>,
    by_shard: BTreeMap<usize, Blockage>,
}

impl Engine {
    /// None for a job that does not exist or is another tenant's.
    pub async fn status(&self, tenant: &Tenant, ids: &[JobId]) -> Result<Vec<Option<JobView>>> {
        let mut jobs = self.jobs(ids).await?;
        for job in &mut jobs {
            job.take_if(|job| job.request.tenant != *tenant);
        }
        let mut views = self.views(jobs.iter().flatten().collect()).await?.into_iter();
        Ok(jobs.iter().map(|job| job.as_ref().and_then(|_| views.next())).collect())
    }

    /// A new job needs no further read.
    pub async fn accepted_views(&self, accepted: &[Accepted]) -> Result<Vec<JobView>> {
        let repeats = accepted.iter().filter(|one| !one.created).map(|one| &one.job);
        let mut repeats = self.views(repeats.collect()).await?.into_iter();
        let view = |one: &Accepted| match one.created {
            true => Some(JobView::of(&one.job, Status::Pending(Reason::Batching))),
            false => repeats.next(),
        };
        Ok(accepted.iter().filter_map(view).collect())
    }

    pub(super) async fn views(&self, jobs: Vec<&Job>) -> Result<Vec<JobView>> {
        let claims = jobs.iter().filter_map(|job| job.claim());
        let batches = self.batches(BTreeSet::from_iter(claims.map(|claim| claim.batch))).await?;
        let batches: BTreeMap<_, _> = batches.iter().map(|one| (one.id, &one.value)).collect();
        let batch_of = |job: &Job| job.claim().and_then(|it| Some((it, *batches.get(&it.batch)?)));

        let mut blockages = BTreeMap::new();
        for job in &jobs {
            let (network, is_claimed) = (&job.request.network, job.claim().is_some());
            let has_landed = batch_of(job).is_some_and(|(_, batch)| batch.is_final());
            if (job.is_waiting() || (is_claimed && !has_landed)) && !blockages.contains_key(network)
            {
                blockages.insert(network, self.blockages(network).await?);
            }
        }

        let view = |job: &&Job| {
            let (request, blockages) = (&job.request, blockages.get(&job.request.network));
            match (job.state(), batch_of(job)) {
                (JobState::Confirmed(confirmation), _) => JobView::confirmed(job, confirmation),
                (JobState::Cancelled, _) => JobView::of(job, Status::Cancelled),
                (_, Some((claim, batch))) => {
                    let blockage = blockages.and_then(|all| all.by_lane.get(&batch.lane.sender));
                    JobView::in_batch(job, claim, batch, blockage.and_then(|it| it.reason_for(0)))
                }
                (_, None) => {
                    let blockage = blockages.and_then(|all| match &request.pin {
                        Some(lane) => all.by_lane.get(lane),
                        None => all.by_shard.get(&request.id.shard()),
                    });
                    let blocked = blockage.and_then(|it| it.reason_for(job.item.size));
                    JobView::of(job, Status::Pending(blocked.unwrap_or(Reason::Batching)))
                }
            }
        };
        Ok(jobs.iter().map(view).collect())
    }

    async fn blockages(&self, network: &str) -> Result<Blockages> {
        let Some(network) = self.network(network) else {
            let by_shard = (0..SHARDS).map(|shard| (shard, Reason::Paused.into())).collect();
            return Ok(Blockages { by_shard, ..Blockages::default() });
        };
        let lanes = network.lane_ids().await?;
        let report_keys: Vec<_> = lanes.iter().map(LaneReport::key_of).collect();
        let record_key = NetworkRecord::key_of(&network.name);
        let (record, reports) = futures::try_join!(
            self.records().get::<NetworkRecord>(&record_key),
            self.records().get_all::<LaneReport>(&report_keys),
        )?;
        let Some(record) = record else { return Ok(Blockages::default()) };

        let mut blockages = Blockages::default();
        for (lane, report) in lanes.iter().zip(reports) {
            let paused = record.paused.then_some(Reason::Paused.into());
            let blocked = paused.or(report.and_then(|report| report.blockage()));
            blockages.by_lane.extend(blocked.map(|reason| (lane.sender.clone(), reason)));
        }
        for shard in 0..SHARDS {
            let blocked = match record.owner(&lanes, shard) {
                Some(lane) => blockages.by_lane.get(&lane.sender).copied(),
                None => Some(Reason::Paused.into()),
            };
            blockages.by_shard.extend(blocked.map(|reason| (shard, reason)));
        }
        Ok(blockages)
    }
}
