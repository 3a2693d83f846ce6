//! How jobs, rows and blobs look as DynamoDB items. `docs/storage.md` lists the attributes.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::AttributeValue;
use bytes::Bytes;
use l1w_engine::model::{Address, Digest, Job, JobId, JobState, Source, Tenant};
use l1w_records::{Error, FORMAT, Listed, Listing, Result, Row, from_json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub type Item = HashMap<String, AttributeValue>;

pub const KEY: &str = "pk";

/// One partition of an index takes a thousand writes a second, and then throttles the table.
const TENANT_SHARDS: usize = 8;

#[derive(Serialize, Deserialize)]
struct JobAttributes {
    pk: String,
    format: u64,
    /// With `#` and a shard.
    tenant: String,
    network: String,
    kind: u8,
    size: usize,
    digest: Bytes,
    lane: usize,
    order: u64,
    salt: Option<Bytes>,
    source: Option<u64>,
    pin: Option<Address>,
    payload: Option<Bytes>,
    /// Only a waiting job has these two.
    list: Option<String>,
    summary: Option<String>,
    /// At most one of these three is there. The first two hold JSON.
    stamp: Option<String>,
    claim: Option<String>,
    cancelled: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct AliasAttributes {
    pk: String,
    format: u64,
    alias: JobId,
}

#[derive(Serialize, Deserialize)]
struct RowAttributes {
    pk: String,
    format: u64,
    version: u64,
    token: Uuid,
    doc: String,
    list: Option<String>,
    order: Option<u64>,
    summary: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct BlobAttributes {
    pk: String,
    format: u64,
    bytes: Bytes,
}

/// What an index shows. That of tenants' jobs has no summary.
#[derive(Deserialize)]
struct IndexAttributes {
    pk: String,
    order: u64,
    #[serde(default)]
    summary: String,
}

pub fn text(value: impl ToString) -> AttributeValue {
    AttributeValue::S(value.to_string())
}

pub fn number(value: impl ToString) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

pub fn key(key: impl ToString) -> Item {
    Item::from([(KEY.into(), text(key))])
}

/// An attribute that is None is left out, since conditions ask whether it exists.
fn encode(attributes: impl Serialize) -> Result<Item> {
    let unwritable = |_| Error::Corrupt("an item cannot be encoded".into());
    let mut item: Item = serde_dynamo::to_item(attributes).map_err(unwritable)?;
    item.retain(|_, value| !value.is_null());
    Ok(item)
}

/// An error names the item and the attribute, and never a value, which may be a payload.
fn decode<T: DeserializeOwned>(item: Item) -> Result<T> {
    let key = item.get(KEY).and_then(|key| key.as_s().ok()).cloned().unwrap_or_default();
    let format = item.get("format").and_then(|format| format.as_n().ok()?.parse::<u64>().ok());
    if format > Some(FORMAT) {
        return Err(Error::Corrupt(format!("{key} was written by a newer release")));
    }
    let item = serde_dynamo::Deserializer::from_attribute_value(AttributeValue::M(item).into());
    serde_path_to_error::deserialize(item).map_err(|error| match error.path().iter().next() {
        Some(attribute) => invalid(&key, &attribute.to_string()),
        None => Error::Corrupt(format!("{key} lacks an attribute")),
    })
}

fn invalid(key: &str, attribute: &str) -> Error {
    Error::Corrupt(format!("{key} has no valid {attribute}"))
}

/// The values that a tenant's jobs have as `tenant`.
pub fn tenant_partitions(tenant: &Tenant) -> impl Iterator<Item = String> {
    (0..TENANT_SHARDS).map(move |shard| format!("{tenant}#{shard}"))
}

pub fn tenant_in(partition: &str) -> Option<Tenant> {
    partition.split('#').next()?.parse().ok()
}

/// From the index of tenants' jobs.
pub fn to_placed(item: Item) -> Result<(u64, JobId)> {
    let IndexAttributes { pk, order, .. } = decode(item)?;
    Ok((order, Job::id_in(&pk).ok_or_else(|| invalid(&pk, KEY))?))
}

pub fn to_listed(item: Item) -> Result<Listed> {
    let IndexAttributes { pk, order, summary } = decode(item)?;
    Ok(Listed { key: pk, order, summary })
}

/// For a job that is waiting.
pub fn from_job(job: &Job) -> Result<Item> {
    encode(JobAttributes {
        pk: Job::key_of(job.id),
        format: FORMAT,
        tenant: format!("{}#{}", job.tenant, job.id.shard() % TENANT_SHARDS),
        network: job.network.clone(),
        kind: job.kind as u8,
        size: job.size,
        digest: Bytes::copy_from_slice(&job.digest.0),
        lane: job.lane,
        order: job.order,
        salt: job.salt.map(|salt| Bytes::copy_from_slice(&salt)),
        source: job.source.map(|source| source.0),
        pin: job.pin.clone(),
        payload: job.inline.clone(),
        list: Some(job.list()),
        summary: Some(job.size.to_string()),
        stamp: None,
        claim: None,
        cancelled: None,
    })
}

pub fn from_alias(key_id: JobId, job: JobId) -> Result<Item> {
    encode(AliasAttributes { pk: Job::key_of(key_id), format: FORMAT, alias: job })
}

/// What an item under a job's key holds.
#[derive(Clone)]
pub enum JobItem {
    Job(Box<Job>),
    /// The id of the anchor that an idempotency key made.
    Alias(JobId),
}

impl JobItem {
    pub fn into_job(self) -> Option<Job> {
        match self {
            Self::Job(job) => Some(*job),
            Self::Alias(_) => None,
        }
    }
}

pub fn to_job_item(item: Item) -> Result<JobItem> {
    match item.contains_key("alias") {
        true => Ok(JobItem::Alias(decode::<AliasAttributes>(item)?.alias)),
        false => Ok(JobItem::Job(to_job(item)?.into())),
    }
}

pub fn to_job(item: Item) -> Result<Job> {
    let job: JobAttributes = decode(item)?;
    let key = &job.pk;
    let hash =
        |name, bytes: Bytes| <[u8; 32]>::try_from(&bytes[..]).map_err(|_| invalid(key, name));
    Ok(Job {
        id: Job::id_in(key).ok_or_else(|| invalid(key, KEY))?,
        tenant: tenant_in(&job.tenant).ok_or_else(|| invalid(key, "tenant"))?,
        source: job.source.map(Source),
        network: job.network,
        kind: job.kind.try_into()?,
        size: job.size,
        digest: Digest(hash("digest", job.digest)?),
        salt: job.salt.map(|salt| hash("salt", salt)).transpose()?,
        order: job.order,
        lane: job.lane,
        pin: job.pin,
        inline: job.payload,
        state: match (job.stamp, job.claim, job.cancelled) {
            (Some(json), ..) => JobState::Confirmed(from_json(key, json.as_bytes())?),
            (None, Some(json), _) => JobState::Claimed(from_json(key, json.as_bytes())?),
            (None, None, Some(_)) => JobState::Cancelled,
            (None, None, None) => JobState::Waiting,
        },
    })
}

pub fn from_row(Row { key, format, version, doc, listing }: Row, token: Uuid) -> Result<Item> {
    let (list, order, summary) = match listing {
        Some(Listing { list, order, summary }) => (Some(list), Some(order), Some(summary)),
        None => (None, None, None),
    };
    encode(RowAttributes { pk: key, format, version, token, doc, list, order, summary })
}

pub fn to_row(item: Item) -> Result<Row> {
    let RowAttributes { pk, format, version, doc, .. } = decode(item)?;
    Ok(Row { key: pk, format, version, doc, listing: None })
}

pub fn from_blob(key: String, bytes: Bytes) -> Result<Item> {
    encode(BlobAttributes { pk: key, format: FORMAT, bytes })
}

pub fn to_blob(item: Item) -> Result<Bytes> {
    Ok(decode::<BlobAttributes>(item)?.bytes)
}
