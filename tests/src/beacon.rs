//! A beacon node's blob API over anvil's chain. Anvil's own takes a block's number for a slot.

use std::sync::{Arc, Mutex, MutexGuard};

use alloy_primitives::{Bytes, U64};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use ethers_providers::{Http, Provider};
use serde_json::{Value, json};

use crate::server::Server;

/// Ethereum's.
pub const GENESIS_TIME: u64 = 1_606_824_023;
pub const SLOT_SECONDS: u64 = 12;
pub const SLOTS_KEPT: u64 = 4_096 * 32;

#[derive(Default)]
pub struct Controls {
    /// Given in place of any blob that is asked for.
    pub lie: Option<Bytes>,
    /// So many requests for blobs get a 503.
    pub busy_for: usize,
}

struct Inner {
    chain: Provider<Http>,
    controls: Mutex<Controls>,
}

pub struct Beacon {
    pub url: String,
    inner: Arc<Inner>,
    _server: Server,
}

impl Beacon {
    pub async fn start(chain: &Provider<Http>) -> Self {
        let inner = Arc::new(Inner { chain: chain.clone(), controls: Mutex::default() });
        let data = |data: Value| get(async move || Json(json!({"data": data})));
        let router = Router::new()
            .route(
                "/SECRET/eth/v1/beacon/genesis",
                data(json!({"genesis_time": GENESIS_TIME.to_string()})),
            )
            .route(
                "/SECRET/eth/v1/config/spec",
                data(json!({"SECONDS_PER_SLOT": "12", "BLOB_SCHEDULE": []})),
            )
            .route("/SECRET/eth/v1/beacon/blobs/{slot}", get(blobs))
            .with_state(inner.clone());
        let server = Server::start(router).await;
        Self { url: format!("http://{}/SECRET", server.address), inner, _server: server }
    }

    pub fn controls(&self) -> MutexGuard<'_, Controls> {
        self.inner.controls.lock().unwrap()
    }
}

async fn blobs(
    State(beacon): State<Arc<Inner>>,
    Path(slot): Path<u64>,
    Query(wanted): Query<Vec<(String, String)>>,
) -> Result<Json<Value>, StatusCode> {
    let call = |method: &'static str, params: Value| {
        let chain = beacon.chain.clone();
        async move { chain.request::<_, Value>(method, params).await.unwrap() }
    };
    let number = |value: &Value| serde_json::from_value::<U64>(value.clone()).unwrap().to::<u64>();
    let lie = {
        let mut controls = beacon.controls.lock().unwrap();
        if let Some(left) = controls.busy_for.checked_sub(1) {
            controls.busy_for = left;
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        controls.lie.clone()
    };
    let (time, mut block) = (
        GENESIS_TIME + slot * SLOT_SECONDS,
        call("eth_getBlockByNumber", json!(["latest", true])).await,
    );
    let is_kept = number(&block["timestamp"]) <= time + SLOTS_KEPT * SLOT_SECONDS;
    while number(&block["timestamp"]) > time && number(&block["number"]) > 0 {
        block = call("eth_getBlockByHash", json!([block["parentHash"], true])).await;
    }
    (is_kept && number(&block["timestamp"]) == time).ok_or(StatusCode::NOT_FOUND)?;

    let (transactions, mut found) = (block["transactions"].as_array().unwrap(), Vec::new());
    let hashes = transactions.iter().filter_map(|tx| tx["blobVersionedHashes"].as_array());
    for hash in Vec::from_iter(hashes.flatten()) {
        if wanted.is_empty()
            || wanted.iter().any(|(name, value)| name == "versioned_hashes" && hash == value)
        {
            let blob = call("anvil_getBlobByHash", json!([hash])).await;
            found.push(lie.as_ref().map_or(blob, |lie| json!(lie)));
        }
    }
    Ok(Json(json!({"execution_optimistic": false, "finalized": true, "data": found})))
}
