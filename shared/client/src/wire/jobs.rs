use jiff::Timestamp;
pub use l1w_format::receipt::Receipt;
pub use l1w_format::{Carrier, Mode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::strict::{at_most, not_null};

/// In one request.
pub const MAX_ITEMS: usize = 1_000;

/// One payload, of 1 byte to 256 KiB, as either `data` or `text`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobRequest {
    /// In any letter case.
    #[schema(example = "local")]
    pub network: String,
    /// Base64.
    pub data: Option<String>,
    /// UTF-8.
    #[schema(example = "hello, chain")]
    pub text: Option<String>,
    /// For an anchor, in place of the data: its SHA-256, in hex.
    pub digest: Option<String>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub mode: Option<Mode>,
}

/// Up to 1,000 payloads, of 4 MiB in all. If one is invalid, none is stored.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkRequest {
    #[schema(example = "local")]
    pub network: String,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub mode: Option<Mode>,
    #[serde(deserialize_with = "at_most::<MAX_ITEMS, _, _, _>")]
    #[schema(min_items = 1, max_items = 1000)]
    pub items: Vec<BulkItem>,
    /// Names whoever chose the keys, such as one of several databases. A key that another source has used
    /// makes a job of its own.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub source: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkItem {
    /// An idempotency key of 1 to 512 bytes, which makes a repeat safe. It is needed unless the request has an
    /// `Idempotency-Key`.
    #[schema(min_length = 1, max_length = 512)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    /// UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// For an anchor, in place of the data: its SHA-256, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// As a bulk request, with keys optional.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QuoteRequest {
    #[schema(example = "local")]
    pub network: String,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub mode: Option<Mode>,
    #[serde(deserialize_with = "at_most::<MAX_ITEMS, _, _, _>")]
    #[schema(min_items = 1, max_items = 1000)]
    pub items: Vec<BulkItem>,
}

/// What the payloads would cost now, in batches of their own.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Quote {
    pub gas: u64,
    /// 131,072 for each blob.
    #[serde(default)]
    pub blob_gas: u64,
    /// For both, in wei or satoshis, as a decimal number. It counts the most that a rollup's L1 fee could be.
    pub fee: String,
    /// At one transaction a payload, uncompressed.
    pub gas_unbatched: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BulkAnswer {
    /// In request order.
    pub jobs: Vec<Job>,
    /// How many of them this request made; the rest are repeats.
    pub created: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusRequest {
    #[serde(deserialize_with = "at_most::<MAX_ITEMS, _, _, _>")]
    #[schema(max_items = 1000)]
    pub ids: Vec<Uuid>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StatusAnswer {
    /// In request order; null for a job that is unknown or cancelled.
    pub jobs: Vec<Option<Job>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum JobStatus {
    /// Stored durably; no node has a valid transaction for it yet.
    Pending,
    /// Sent, and perhaps in a block, but not final.
    Mempool,
    /// Final. It never changes again.
    Confirmed,
    /// Seen only in listings, and where a bulk request repeats the key of a cancelled job.
    Cancelled,
}

impl JobStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "PENDING",
            Self::Mempool => "MEMPOOL",
            Self::Confirmed => "CONFIRMED",
            Self::Cancelled => "CANCELLED",
        }
    }
}

/// What is not known yet is null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: Uuid,
    /// Its idempotency key. That of an anchor is left out if it holds a hash, which may be of the data.
    pub key: Option<String>,
    pub network: String,
    pub mode: Mode,
    /// What it puts on chain: plain, anchor_root, change_event or dataset_change.
    pub kind: String,
    pub status: JobStatus,
    /// Why it waits: batching, fee_above_cap, budget_spent, insufficient_funds, nodes_unreachable,
    /// paused, awaiting_inclusion or awaiting_finality.
    pub reason: Option<String>,
    /// The first of `tx_hashes`.
    pub tx_hash: Option<String>,
    /// One for each part of its batch. Once CONFIRMED, they are the mined ones.
    pub tx_hashes: Option<Vec<String>>,
    /// What holds its batch, once that is sent.
    pub carrier: Option<Carrier>,
    /// Its place among its batch's payloads.
    pub index: Option<usize>,
    /// The block that holds its batch's last part.
    pub block_number: Option<u64>,
    #[schema(value_type = String, format = DateTime)]
    pub accepted_at: Timestamp,
    pub cost: Option<Cost>,
}

/// A job's share, by size, of what its batch's receipts show.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Cost {
    pub gas: u64,
    /// Left out unless the batch paid for blobs.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub blob_gas: u64,
    /// For both, in wei or satoshis, as a decimal number.
    pub fee: String,
}

fn is_zero(amount: &u64) -> bool {
    *amount == 0
}

/// With `key`, the one job that it made. Otherwise a page of the tenant's jobs, newest first.
#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    /// An idempotency key. It goes with no other parameter.
    pub key: Option<String>,
    pub status: Option<JobStatus>,
    /// Accepted at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// Accepted before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    /// By default 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    #[param(pattern = "^[0-9]{1,19}$")]
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobList {
    /// With a `status`, a page that is not the last may be short or empty.
    pub jobs: Vec<Job>,
    /// The `cursor` of the next page; null after the last.
    pub next: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum JobOrList {
    Job(Box<Job>),
    List(JobList),
}

/// When the service saw each step. One that has not happened, or was not recorded, is null.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub job: Job,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub batched_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub sealed_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub mined_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub confirmed_at: Option<Timestamp>,
}

/// What a webhook is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    pub timestamp: Timestamp,
    pub data: Job,
}
