//! The engine's views, as the API and the webhooks show them.

use jiff::Timestamp;
use l1w_client::wire::{self, JobStatus};
use l1w_engine::model::{Cost, Millis};
use l1w_engine::{JobView, Status};

pub fn time(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at as i64).unwrap_or_default()
}

pub fn cost(cost: Cost) -> wire::Cost {
    wire::Cost { gas: cost.gas, blob_gas: cost.blob_gas, fee: cost.fee.to_string() }
}

pub fn status(status: Status) -> JobStatus {
    match status {
        Status::Pending(_) => JobStatus::Pending,
        Status::Mempool(_) => JobStatus::Mempool,
        Status::Confirmed => JobStatus::Confirmed,
        Status::Cancelled => JobStatus::Cancelled,
    }
}

pub fn job(view: JobView) -> wire::Job {
    let reason = match view.status {
        Status::Pending(reason) | Status::Mempool(reason) => Some(reason.name().into()),
        Status::Confirmed | Status::Cancelled => None,
    };
    let tx_hashes: Vec<_> = view.tx_hashes.into_iter().map(|hash| hash.0).collect();
    wire::Job {
        id: view.id.0,
        key: view.key,
        network: view.network,
        mode: view.mode,
        kind: view.kind.name().into(),
        status: status(view.status),
        reason,
        tx_hash: tx_hashes.first().cloned(),
        tx_hashes: Some(tx_hashes).filter(|hashes| !hashes.is_empty()),
        carrier: view.carrier,
        index: view.index,
        block_number: view.block,
        accepted_at: time(view.accepted_at),
        cost: view.cost.map(cost),
    }
}
