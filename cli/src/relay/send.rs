//! Makes jobs of new rows. The rows stay locked until their job ids are written, and the
//! idempotency key covers a crash in between.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use l1w_client::wire::{BulkItem, BulkRequest, Job};
use l1w_client::{Client, ClientError};
use l1w_engine::limits::{MAX_PAYLOAD_BYTES, MAX_REQUEST_ITEMS};
use l1w_engine::model::Digest;
use l1w_engine::{Entry, Mode, Refusal, Submission};
use tokio_postgres::{Row, Transaction};

use super::connection::Connection;
use super::track::write_back;
use crate::service::REQUEST_BYTES;

/// For rows that no NOTIFY announces, such as those that a dead relay held.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// On a server that allows prepared transactions, where the outbox sends no NOTIFY.
const POLL_INTERVAL_WITHOUT_NOTIFY: Duration = Duration::from_millis(100);
const NOTIFIES: &str = "SELECT current_setting('max_prepared_transactions')::int = 0";

/// So that the marks of bad rows are committed before the session times out.
const REFUSALS_PER_TRANSACTION: usize = 32;

/// There is no cursor, so a transaction that commits late is never passed over.
const LOCK: &str = "SELECT id, coalesce(octet_length(data), 0) FROM l1w_outbox
    WHERE job_id IS NULL AND error IS NULL ORDER BY seq LIMIT $1 FOR UPDATE SKIP LOCKED";
const READ: &str = "SELECT id, coalesce(network, ''), coalesce(data, ''), mode, source
    FROM l1w_outbox WHERE id = ANY($1) ORDER BY seq";
const MARK: &str = "UPDATE l1w_outbox SET error = bad.error
    FROM unnest($1::text[], $2::text[]) AS bad(id, error) WHERE l1w_outbox.id = bad.id";

/// Each row's id, and what is wrong with it.
type Bad = (Vec<String>, Vec<String>);

pub async fn run(mut connection: Connection, api: &Client, key_prefix: &str) -> Result<()> {
    connection.client.batch_execute("LISTEN l1w_outbox").await?;
    let interval = match connection.client.query_one(NOTIFIES, &[]).await?.try_get(0)? {
        true => POLL_INTERVAL,
        false => POLL_INTERVAL_WITHOUT_NOTIFY,
    };
    loop {
        let transaction = connection.client.transaction().await?;
        let sent = send_some(&transaction, api, key_prefix).await?;
        transaction.commit().await?;
        if !sent {
            tokio::time::timeout(interval, connection.news.notified()).await.ok();
        }
    }
}

/// False if there was no row.
async fn send_some(transaction: &Transaction<'_>, api: &Client, key_prefix: &str) -> Result<bool> {
    let locked = transaction.query(LOCK, &[&(MAX_REQUEST_ITEMS as i64)]).await?;
    let (mut ids, mut bad, mut bytes) = (Vec::new(), Bad::default(), 0);
    for row in &locked {
        let (id, size): (String, _) = (row.try_get(0)?, row.try_get::<_, i32>(1)? as usize);
        if size > MAX_PAYLOAD_BYTES {
            bad.extend([(id, Refusal::TooLarge(size).to_string())]);
        } else if bytes + size <= REQUEST_BYTES {
            bytes += size;
            ids.push(id);
        }
    }
    if locked.is_empty() {
        return Ok(false);
    }

    let mut requests: BTreeMap<_, (Vec<String>, Vec<BulkItem>)> = BTreeMap::new();
    for row in transaction.query(READ, &[&ids]).await? {
        let id: String = row.try_get(0)?;
        match item(&row, format!("{key_prefix}{id}"))? {
            Ok((mode, item)) => requests
                .entry((row.try_get(1)?, mode, row.try_get(4)?))
                .or_default()
                .extend([(id, item)]),
            Err(why) => bad.extend([(id, why)]),
        }
    }
    for ((network, mode, source), (mut ids, items)) in requests {
        let request = BulkRequest { network, mode: Some(mode), items, source };
        let jobs = submit(api, request, &mut ids, &mut bad).await?;
        write_back(
            transaction,
            ids.into_iter().zip(jobs).map(|(id, job)| (id, job.id, job.status, job.tx_hash)),
        )
        .await?;
    }
    if !bad.0.is_empty() {
        tracing::error!(
            rows = bad.0.len(),
            "rows of l1w_outbox cannot be published; see their error column"
        );
        transaction.execute(MARK, &[&bad.0, &bad.1]).await?;
    }
    Ok(true)
}

fn item(row: &Row, key: String) -> Result<Result<(Mode, BulkItem), String>> {
    let submission =
        Submission::new(Some(key.clone()), Entry::plain(row.try_get::<_, Vec<u8>>(2)?));
    let data = &submission.entry.data;
    let mode =
        row.try_get::<_, Option<&str>>(3)?.ok_or("mode cannot be NULL; use embed, anchor or blob");
    Ok(match (submission.check(), mode.and_then(str::parse)) {
        (Err(refusal), _) => Err(refusal.to_string()),
        (Ok(()), Ok(mode @ (Mode::Embed | Mode::Blob))) => Ok((mode, BulkItem::new(key, data))),
        (Ok(()), Ok(Mode::Anchor)) => {
            Ok((Mode::Anchor, BulkItem::of_digest(key, &Digest::of(data).0)))
        }
        (Ok(()), Err(why)) => Err(why.into()),
    })
}

/// Moves from `ids` to `bad` the rows that the API names as at fault, and returns the jobs of as many
/// others as it sent. The rest wait for the next transaction.
async fn submit(
    api: &Client,
    mut request: BulkRequest,
    ids: &mut Vec<String>,
    bad: &mut Bad,
) -> Result<Vec<Job>> {
    for _ in 0..REFUSALS_PER_TRANSACTION {
        if request.items.is_empty() {
            break;
        }
        let problem = match api.submit_request(&request).await {
            Ok(answer) => return Ok(answer.jobs),
            Err(ClientError::Refused(problem)) => problem,
            Err(error) => return Err(error.into()),
        };
        let items = &mut request.items;
        let field = problem.field.as_deref().unwrap_or_default();
        let index =
            field.strip_prefix("items[").and_then(|rest| rest.split_once(']')?.0.parse().ok());
        let at_fault = match index.filter(|index| *index < items.len()) {
            Some(index) => index..index + 1,
            None if problem.status == 413 && items.len() > 1 => {
                items.truncate(items.len() / 2);
                ids.truncate(items.len());
                continue;
            }
            None if matches!(field, "network" | "mode") => 0..items.len(),
            None => return Err(ClientError::Refused(problem).into()),
        };
        let why = problem.detail.strip_prefix(&format!("{field}: ")).unwrap_or(&problem.detail);
        items.drain(at_fault.clone());
        bad.extend(ids.drain(at_fault).map(|id| (id, why.to_owned())));
    }
    Ok(Vec::new())
}
