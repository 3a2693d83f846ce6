//! How jobs and rows look as DynamoDB items. `docs/storage.md` lists the attributes.

use std::collections::HashMap;
use std::str::FromStr;

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use bytes::Bytes;
use l1w_engine::model::{Address, Digest, Job, JobId, JobState, Source, Tenant};
use l1w_engine::ports::{Listed, Listing, Row};
use l1w_engine::{Error, Result};
use serde::de::DeserializeOwned;
use uuid::Uuid;

pub type Item = HashMap<String, AttributeValue>;

pub const KEY: &str = "pk";
/// The version of the item layout, and of the documents inside items. Format 2 only lacks some fields, so
/// it is read alike. A release that knows no more would drop them, a tenant's allowed modes among them.
const FORMAT: u64 = 3;

/// One partition of an index takes a thousand writes a second, and then throttles the table.
const TENANT_SHARDS: usize = 8;

pub fn text(value: impl ToString) -> AttributeValue {
    AttributeValue::S(value.to_string())
}

pub fn number(value: impl ToString) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

fn binary(value: &[u8]) -> AttributeValue {
    AttributeValue::B(Blob::new(value))
}

pub fn key(key: impl ToString) -> Item {
    Item::from([(KEY.into(), text(key))])
}

fn item<const N: usize>(
    item_key: String,
    attributes: [(&str, AttributeValue); N],
    listing: Option<Listing>,
) -> Item {
    let mut item = key(item_key);
    item.insert("format".into(), number(FORMAT));
    item.extend(attributes.map(|(name, value)| (name.into(), value)));
    if let Some(Listing { list, order, summary }) = listing {
        let listing = [("list", text(list)), ("order", number(order)), ("summary", text(summary))];
        item.extend(listing.map(|(name, value)| (name.into(), value)));
    }
    item
}

/// Takes an item apart, naming it and the attribute in any error.
struct Reader {
    key: String,
    item: Item,
}

impl Reader {
    fn new(item: Item) -> Result<Self> {
        let mut reader = Self { key: String::new(), item };
        reader.key = reader.parse(KEY)?;
        if reader.item.contains_key("format") && reader.parse::<u64>("format")? > FORMAT {
            return Err(Error::Corrupt(format!("{} was written by a newer release", reader.key)));
        }
        Ok(reader)
    }

    fn invalid(&self, name: &str) -> Error {
        Error::Corrupt(format!("{} has no valid {name}", self.key))
    }

    fn parse<T: FromStr>(&mut self, name: &str) -> Result<T> {
        match self.item.remove(name) {
            Some(AttributeValue::S(value) | AttributeValue::N(value)) => value.parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.invalid(name))
    }

    fn bytes(&mut self, name: &str) -> Option<Bytes> {
        match self.item.remove(name) {
            Some(AttributeValue::B(blob)) => Some(blob.into_inner().into()),
            _ => None,
        }
    }

    fn json<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        if !self.item.contains_key(name) {
            return Ok(None);
        }
        serde_json::from_str(&self.parse::<String>(name)?).map_err(|_| self.invalid(name))
    }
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
    let mut item = Reader::new(item)?;
    Ok((item.parse("order")?, Job::id_in(&item.key).ok_or_else(|| item.invalid(KEY))?))
}

pub fn from_job(job: &Job) -> Item {
    let attributes = [
        ("tenant", text(format!("{}#{}", job.tenant, job.id.shard() % TENANT_SHARDS))),
        ("network", text(&job.network)),
        ("kind", number(job.kind as u8)),
        ("size", number(job.size)),
        ("digest", binary(&job.digest.0)),
        ("lane", number(job.lane)),
    ];
    let listing = Listing { list: job.list(), order: job.order, summary: job.size.to_string() };
    let mut item = item(Job::key_of(job.id), attributes, Some(listing));
    item.extend(job.salt.map(|salt| ("salt".into(), binary(&salt))));
    item.extend(job.source.map(|source| ("source".into(), number(source.0))));
    item.extend(job.pin.as_ref().map(|lane| ("pin".into(), text(lane))));
    item.extend(job.inline.as_ref().map(|payload| ("payload".into(), binary(payload))));
    item
}

pub fn from_alias(key_id: JobId, job: JobId) -> Item {
    item(Job::key_of(key_id), [("alias", text(job))], None)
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
    let mut item = Reader::new(item)?;
    match item.item.contains_key("alias") {
        true => Ok(JobItem::Alias(JobId(item.parse("alias")?))),
        false => Ok(JobItem::Job(to_job(item)?.into())),
    }
}

fn to_job(mut item: Reader) -> Result<Job> {
    let state = match (item.json("stamp")?, item.json("claim")?) {
        (Some(stamp), _) => JobState::Confirmed(stamp),
        (None, Some(claim)) => JobState::Claimed(claim),
        (None, None) if item.item.contains_key("cancelled") => JobState::Cancelled,
        (None, None) => JobState::Waiting,
    };
    let digest = item.bytes("digest").and_then(|digest| digest[..].try_into().ok());
    Ok(Job {
        id: Job::id_in(&item.key).ok_or_else(|| item.invalid(KEY))?,
        tenant: tenant_in(&item.parse::<String>("tenant")?)
            .ok_or_else(|| item.invalid("tenant"))?,
        source: item.parse("source").ok().map(Source),
        network: item.parse("network")?,
        kind: item.parse::<u8>("kind")?.try_into()?,
        size: item.parse("size")?,
        digest: Digest(digest.ok_or_else(|| item.invalid("digest"))?),
        salt: item.bytes("salt").and_then(|salt| salt[..].try_into().ok()),
        order: item.parse("order")?,
        lane: item.parse("lane")?,
        pin: item.parse("pin").ok().map(Address),
        inline: item.bytes("payload"),
        state,
    })
}

pub fn from_row(row: Row, token: Uuid) -> Item {
    let attributes =
        [("version", number(row.version)), ("token", text(token)), ("doc", text(row.doc))];
    item(row.key, attributes, row.listing)
}

pub fn to_row(item: Item) -> Result<Row> {
    let mut item = Reader::new(item)?;
    let (version, doc) = (item.parse("version")?, item.parse("doc")?);
    Ok(Row { key: item.key, version, doc, listing: None })
}

pub fn to_listed(item: Item) -> Result<Listed> {
    let mut item = Reader::new(item)?;
    let (order, summary) = (item.parse("order")?, item.parse("summary")?);
    Ok(Listed { key: item.key, order, summary })
}

pub fn from_blob(key: String, bytes: &[u8]) -> Item {
    item(key, [("bytes", binary(bytes))], None)
}

pub fn to_blob(item: Item) -> Result<Bytes> {
    let mut item = Reader::new(item)?;
    item.bytes("bytes").ok_or_else(|| item.invalid("bytes"))
}
