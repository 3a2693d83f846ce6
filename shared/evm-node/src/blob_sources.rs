//! Where blobs can be had: a beacon node for 18 days, and a service's copy for as long as it keeps them.

use std::time::Duration;

use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use l1w_chain::Digest;
use l1w_reader::BlobSource;
use l1w_rpc::{BLOCK_TIMEOUT, HttpTransport, NodeUrl, Transport, TransportError};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::time::timeout;

/// None for a 404.
async fn get(
    http: &HttpTransport,
    path: &str,
    query: &[(&str, &str)],
) -> Result<Option<Vec<u8>>, String> {
    let once = async || {
        let reply = timeout(BLOCK_TIMEOUT, http.get(path, query)).await;
        let reply = reply.map_err(|_| TransportError::TimedOut)??;
        match reply.status {
            200 => Ok(Some(reply.body)),
            404 => Ok(None),
            status => Err(TransportError::Status(status)),
        }
    };
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250));
    let is_busy = |error: &_| matches!(error, TransportError::Status(429 | 500..));
    once.retry(backoff.with_max_times(4)).when(is_busy).await.map_err(|error| error.to_string())
}

/// The API of an L1 Writer, or any server that answers `GET /v1/blobs/{hash}` as that does.
pub struct BlobCopy(HttpTransport);

impl BlobCopy {
    pub fn new(url: NodeUrl) -> Self {
        Self(HttpTransport::new(url))
    }
}

#[async_trait]
impl BlobSource for BlobCopy {
    fn name(&self) -> String {
        self.0.name()
    }

    async fn blob(&self, versioned_hash: Digest, _: u64) -> Result<Option<Bytes>, String> {
        Ok(get(&self.0, &format!("v1/blobs/0x{versioned_hash}"), &[]).await?.map(Bytes::from))
    }
}

pub struct BeaconNode {
    http: HttpTransport,
    clock: OnceCell<SlotClock>,
}

struct SlotClock {
    genesis_seconds: u64,
    slot_millis: u64,
}

#[derive(Deserialize)]
struct Genesis {
    genesis_time: String,
}

/// The second replaces the first.
#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Spec {
    seconds_per_slot: Option<String>,
    slot_duration_ms: Option<String>,
}

impl BeaconNode {
    pub fn new(url: NodeUrl) -> Self {
        Self { http: HttpTransport::new(url), clock: OnceCell::new() }
    }

    async fn data<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Option<T>, String> {
        #[derive(Deserialize)]
        struct Answer<T> {
            data: T,
        }
        let Some(body) = get(&self.http, path, query).await? else { return Ok(None) };
        let answer = serde_json::from_slice::<Answer<T>>(&body);
        Ok(Some(answer.map_err(|_| "its answer is not a beacon node's")?.data))
    }

    async fn read_clock(&self) -> Result<SlotClock, String> {
        let (genesis, spec) = futures::try_join!(
            self.data::<Genesis>("eth/v1/beacon/genesis", &[]),
            self.data::<Spec>("eth/v1/config/spec", &[])
        )?;
        let clock = genesis.zip(spec).and_then(|(genesis, spec)| {
            let number = |text: Option<String>| text?.parse::<u64>().ok().filter(|it| *it > 0);
            let slot_millis = number(spec.slot_duration_ms)
                .or_else(|| number(spec.seconds_per_slot)?.checked_mul(1_000))?;
            Some(SlotClock { genesis_seconds: genesis.genesis_time.parse().ok()?, slot_millis })
        });
        clock.ok_or_else(|| "it does not give its genesis time and the length of a slot".into())
    }
}

#[async_trait]
impl BlobSource for BeaconNode {
    fn name(&self) -> String {
        self.http.name()
    }

    // One hash a request: a block may hold a blob twice, and answers are in the block's order.
    async fn blob(&self, versioned_hash: Digest, time: u64) -> Result<Option<Bytes>, String> {
        let clock = self.clock.get_or_try_init(|| self.read_clock()).await?;
        let Some(seconds) = time.checked_sub(clock.genesis_seconds) else { return Ok(None) };
        let slot = seconds.saturating_mul(1_000) / clock.slot_millis;
        let (path, hash) = (format!("eth/v1/beacon/blobs/{slot}"), format!("0x{versioned_hash}"));
        let blobs: Option<Vec<alloy_primitives::Bytes>> =
            self.data(&path, &[("versioned_hashes", &hash)]).await?;
        Ok(blobs.into_iter().flatten().next().map(|blob| blob.0))
    }
}
