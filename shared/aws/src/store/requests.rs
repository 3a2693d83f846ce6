//! How requests and idempotency keys look as DynamoDB items. `docs/storage.md` lists the attributes.

use bytes::Bytes;
use l1w_engine::model::{
    Address, Claim, Contents, Digest, Fate, Fates, Held, Item as JobItem, JobId, Key, Request,
    RequestId, RequestKey, Source, Tenant, Turn, WaitingRequest, keys,
};
use l1w_records::{FORMAT, Result, from_json, to_json};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::items::{Item, KEY, decode, encode, invalid, number};

/// One partition of an index takes a thousand writes a second, and then throttles the table.
const TENANT_SHARDS: usize = 8;
/// More than any order.
const ORDERS_IN_A_TURN: u128 = 10u128.pow(20);

#[derive(Serialize, Deserialize)]
struct RequestAttributes {
    pk: String,
    format: u64,
    version: Option<u64>,
    stored_as: Option<RequestId>,
    /// With `#` and a shard.
    tenant: String,
    source: Option<u64>,
    network: String,
    lane: usize,
    pin: Option<Address>,
    /// JSON.
    request_key: Option<String>,
    /// Of its one job, or of all.
    size: usize,
    /// Only a request of several jobs, or of none, has this.
    anchors: Option<usize>,
    /// These are of a lone job. Its key's id is stored where it is not the request's own.
    kind: Option<u8>,
    digest: Option<Bytes>,
    salt: Option<Bytes>,
    blob: Option<bool>,
    key: Option<String>,
    key_id: Option<JobId>,
    position: Option<usize>,
    payload: Option<Bytes>,
    /// Only a request with a waiting job has these two.
    list: Option<String>,
    summary: Option<String>,
    /// JSON. Before format 5 there was at most one of the three below instead.
    fates: Option<String>,
    stamp: Option<String>,
    claim: Option<String>,
    cancelled: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct MarkAttributes {
    pk: String,
    format: u64,
    alias: Option<Uuid>,
    abandoned: Option<bool>,
}

#[derive(Deserialize)]
struct IndexAttributes {
    pk: String,
    /// The index of tenants' requests has none.
    #[serde(default)]
    summary: String,
}

/// Both indexes sort by this. It starts with the tenant's turn, so that a lane can skip from one tenant's
/// requests to the next tenant's.
pub fn sort_key(turn: Turn, order: u64) -> u128 {
    u128::from(turn.0) * ORDERS_IN_A_TURN + u128::from(order)
}

/// It is too large a number for `decode`.
fn take_sort_key(item: &mut Item) -> Option<(Turn, u64)> {
    let key: u128 = item.remove("order")?.as_n().ok()?.parse().ok()?;
    Some((
        Turn((key / ORDERS_IN_A_TURN).try_into().ok()?),
        (key % ORDERS_IN_A_TURN).try_into().ok()?,
    ))
}

/// The values that a tenant's requests have as `tenant`.
pub fn tenant_partitions(tenant: &Tenant) -> impl Iterator<Item = String> {
    (0..TENANT_SHARDS).map(move |shard| format!("{tenant}#{shard}"))
}

/// The bytes that wait, and how many jobs they are if not one.
pub fn summary(WaitingRequest { jobs, bytes, .. }: WaitingRequest) -> String {
    if jobs == 1 { bytes.to_string() } else { format!("{bytes} {jobs}") }
}

/// From either index.
pub fn to_listed(mut item: Item) -> Result<WaitingRequest> {
    let sort_key = take_sort_key(&mut item);
    let IndexAttributes { pk, summary } = decode(item)?;
    let (turn, order) = sort_key.ok_or_else(|| invalid(&pk, "order"))?;
    let mut counts = summary.split(' ').map_while(|count| count.parse().ok());
    let (bytes, jobs) = (counts.next().unwrap_or(0), counts.next().unwrap_or(1));
    Ok(WaitingRequest {
        id: keys::request_in(&pk).ok_or_else(|| invalid(&pk, KEY))?,
        turn,
        order,
        jobs,
        bytes,
    })
}

pub fn from_held(id: Uuid, held: &Held) -> Result<Item> {
    let mark = |alias, abandoned| {
        encode(MarkAttributes { pk: keys::job(id), format: FORMAT, alias, abandoned })
    };
    match held {
        Held::Request(request) => from_request(request),
        Held::Alias(slot) => mark(Some((*slot).into()), None),
        Held::Abandoned => mark(None, Some(true)),
    }
}

pub fn to_held(item: Item) -> Result<Held> {
    if item.contains_key("tenant") {
        return Ok(Held::Request(to_request(item)?.into()));
    }
    match decode(item)? {
        MarkAttributes { alias: Some(slot), .. } => Ok(Held::Alias(slot.into())),
        MarkAttributes { abandoned: Some(true), .. } => Ok(Held::Abandoned),
        MarkAttributes { pk, .. } => Err(invalid(&pk, "tenant")),
    }
}

fn from_request(request: &Request) -> Result<Item> {
    let (id, waiting) = (request.id, request.waiting());
    let (item, payload, size, anchors) = match &request.contents {
        Contents::One { item, payload } => (Some(item), payload.clone(), item.size, None),
        Contents::Many { bytes, anchors } => (None, None, *bytes, Some(*anchors)),
    };
    let (key, hash) =
        (item.and_then(|item| item.key.clone()), |hash: Digest| hash.0.to_vec().into());
    let mut attributes = encode(RequestAttributes {
        pk: keys::job(id.0),
        format: FORMAT,
        version: None,
        stored_as: Some(request.stored_as).filter(|stored_as| *stored_as != id),
        tenant: format!("{}#{}", request.tenant, id.shard() % TENANT_SHARDS),
        source: request.source.map(|source| source.0),
        network: request.network.clone(),
        lane: request.lane,
        pin: request.pin.clone(),
        request_key: request.key.as_ref().map(to_json).transpose()?,
        size,
        anchors,
        kind: item.map(|item| item.kind as u8),
        digest: item.map(|item| hash(item.digest)),
        salt: item.and_then(|item| item.salt).map(hash),
        blob: item.and_then(|item| item.is_blob.then_some(true)),
        key_id: key.as_ref().map(|key| key.id).filter(|key| key.0 != id.0),
        key: key.and_then(|key| key.text),
        position: item.map(|item| item.position).filter(|position| *position > 0),
        payload,
        list: waiting.map(|_| request.list()),
        summary: waiting.map(summary),
        fates: Some(to_json(&request.fates)?),
        stamp: None,
        claim: None,
        cancelled: None,
    })?;
    attributes.insert("order".into(), number(sort_key(request.turn, request.order)));
    Ok(attributes)
}

pub fn to_request(mut item: Item) -> Result<Request> {
    let sort_key = take_sort_key(&mut item);
    let stored: RequestAttributes = decode(item)?;
    let pk = &stored.pk;
    let id = keys::request_in(pk).ok_or_else(|| invalid(pk, KEY))?;
    let (turn, order) = sort_key.ok_or_else(|| invalid(pk, "order"))?;
    let tenant = stored.tenant.split('#').next().and_then(|tenant| tenant.parse().ok());
    let key: Option<RequestKey> =
        stored.request_key.as_ref().map(|it| from_json(pk, it.as_bytes())).transpose()?;
    Ok(Request {
        id,
        stored_as: stored.stored_as.unwrap_or(id),
        tenant: tenant.ok_or_else(|| invalid(pk, "tenant"))?,
        turn,
        source: stored.source.map(Source),
        order,
        lane: stored.lane,
        key,
        contents: stored.contents(id)?,
        fates: stored.fates()?,
        version: stored.version.unwrap_or(0),
        network: stored.network,
        pin: stored.pin,
    })
}

impl RequestAttributes {
    fn contents(&self, id: RequestId) -> Result<Contents> {
        if let Some(anchors) = self.anchors {
            return Ok(Contents::Many { bytes: self.size, anchors });
        }
        let hash = |name, bytes: Option<&Bytes>| {
            bytes
                .and_then(|bytes| bytes[..].try_into().ok())
                .map(Digest)
                .ok_or_else(|| invalid(&self.pk, name))
        };
        let key_id = self.key_id.or(id.as_key());
        let item = JobItem {
            key: key_id.map(|id| Key { id, text: self.key.clone() }),
            position: self.position.unwrap_or(0),
            kind: self.kind.ok_or_else(|| invalid(&self.pk, "kind"))?.try_into()?,
            size: self.size,
            offset: 0,
            digest: hash("digest", self.digest.as_ref())?,
            salt: self.salt.as_ref().map(|salt| hash("salt", Some(salt))).transpose()?,
            is_blob: self.blob == Some(true),
        };
        Ok(Contents::One { item, payload: self.payload.clone() })
    }

    fn fates(&self) -> Result<Fates> {
        let fate = match (&self.fates, &self.stamp, &self.claim, self.cancelled) {
            (Some(json), ..) => return from_json(&self.pk, json.as_bytes()),
            (_, Some(json), ..) => Fate::Confirmed(from_json(&self.pk, json.as_bytes())?),
            (_, _, Some(json), _) => {
                let Claim { batch, slot, offset } = from_json(&self.pk, json.as_bytes())?;
                Fate::Claimed { batch, slots_ahead: slot as isize, bytes_ahead: offset as isize }
            }
            (.., Some(_)) => Fate::Cancelled,
            (.., None) => Fate::Waiting,
        };
        Ok(Fates::all(fate, 1))
    }
}
