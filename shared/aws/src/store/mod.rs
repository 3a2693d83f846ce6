//! The engine's store on DynamoDB.

pub mod calls;
pub mod items;

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::types::builders::UpdateBuilder;
use aws_sdk_dynamodb::types::{AttributeValue, Put, Update};
use bytes::Bytes;
use calls::{
    Client, Write, failed, get_all, invalid, put_all, query_up_to, write_each, write_singly,
    write_together,
};
use futures::future::try_join_all;
use items::{JobItem, number, text};
use l1w_engine::model::{BatchId, Claim, Confirmation, Job, JobId, Millis, Tenant};
use l1w_engine::ports::Store;
use l1w_records::{Error, Listed, RecordStore, Result, Row, Written};
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::SdkConfig;

const INDEX: &str = "work";
const TENANT_INDEX: &str = "tenant";
/// Far less than it takes to delete a table and restore another under its name.
const IDENTITY_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Tables {
    /// Jobs and records, with a stream and an index.
    pub state: String,
    /// Bytes that never change.
    pub blobs: String,
    /// Written by users.
    pub outbox: String,
}

pub struct DynamoStore {
    client: Client,
    tables: Tables,
    identity: Mutex<Option<(Instant, String)>>,
}

fn json(value: &impl Serialize) -> Result<AttributeValue> {
    serde_json::to_string(value)
        .map(AttributeValue::S)
        .map_err(|error| Error::Corrupt(error.to_string()))
}

impl Tables {
    /// As template.yaml names them.
    pub fn of_stack(stack: &str) -> Self {
        Self {
            state: format!("{stack}-state"),
            blobs: format!("{stack}-blobs"),
            outbox: format!("{stack}-outbox"),
        }
    }
}

impl DynamoStore {
    pub fn new(config: &SdkConfig, tables: Tables) -> Self {
        Self { client: Client::new(config), tables, identity: Mutex::default() }
    }

    fn in_list(&self, list: &str) -> QueryFluentBuilder {
        (self.client.query().table_name(&self.tables.state).index_name(INDEX))
            .key_condition_expression("#list = :list")
            .expression_attribute_names("#list", "list")
            .expression_attribute_values(":list", text(list))
    }

    /// An update that takes a job out of the index. Only a waiting job has a `list`.
    fn move_job(&self, id: JobId, update: &str, condition: &str) -> UpdateBuilder {
        Update::builder()
            .table_name(&self.tables.state)
            .set_key(Some(items::key(Job::key_of(id))))
            .update_expression(update)
            .condition_expression(condition)
            .expression_attribute_names("#list", "list")
    }

    async fn job_items(&self, ids: &[JobId]) -> Result<Vec<Option<JobItem>>> {
        let keys: Vec<_> = ids.iter().copied().map(Job::key_of).collect();
        get_all(&self.client, &self.tables.state, &keys, items::to_job_item).await
    }

    async fn update_each(&self, updates: Vec<UpdateBuilder>) -> Result<Vec<bool>> {
        let writes = updates.into_iter().map(|update| update.build().map(Write::Update));
        write_each(&self.client, writes.collect::<Result<_, _>>().map_err(invalid)?).await
    }
}

#[async_trait]
impl RecordStore for DynamoStore {
    async fn identity(&self) -> Result<String> {
        let mut cached = self.identity.lock().await;
        if let Some((_, id)) = cached.as_ref().filter(|(at, _)| at.elapsed() < IDENTITY_LIFETIME) {
            return Ok(id.clone());
        }
        let answer = self.client.describe_table().table_name(&self.tables.state).send().await;
        let id = answer.map_err(failed("DescribeTable"))?.table.and_then(|table| table.table_id);
        let id = id.ok_or_else(|| Error::Store("DescribeTable: no table id".into()))?;
        Ok(cached.insert((Instant::now(), id)).1.clone())
    }

    async fn rows(&self, keys: &[String]) -> Result<Vec<Option<Row>>> {
        get_all(&self.client, &self.tables.state, keys, items::to_row).await
    }

    async fn write(&self, rows: Vec<Row>, token: Uuid) -> Result<Written> {
        let put = |row: Row| {
            let put = Put::builder()
                .table_name(&self.tables.state)
                .expression_attribute_names("#token", "token")
                .expression_attribute_values(":token", text(token));
            // With our token it holds what we are writing: the answer to an earlier try was lost.
            let put = match row.version - 1 {
                0 => put.condition_expression("attribute_not_exists(pk) OR #token = :token"),
                read => put
                    .condition_expression("version = :read OR #token = :token")
                    .expression_attribute_values(":read", number(read)),
            };
            put.set_item(Some(items::from_row(row, token)?))
                .build()
                .map(Write::Put)
                .map_err(invalid)
        };
        let puts = rows.into_iter().map(put).collect::<Result<Vec<_>>>()?;
        let stale = write_together(&self.client, &puts).await?;
        Ok(stale.first().map_or(Written::Yes, |position| Written::Stale(*position)))
    }

    async fn list(&self, list: &str, limit: usize) -> Result<Vec<Listed>> {
        query_up_to(self.in_list(list), limit, items::to_listed).await
    }

    async fn list_newest(&self, list: &str, limit: usize) -> Result<Vec<Listed>> {
        query_up_to(self.in_list(list).scan_index_forward(false), limit, items::to_listed).await
    }

    async fn blobs(&self, keys: &[String]) -> Result<Vec<Option<Bytes>>> {
        get_all(&self.client, &self.tables.blobs, keys, items::to_blob).await
    }

    async fn put_blobs(&self, blobs: Vec<(String, Bytes)>) -> Result<()> {
        let items = blobs.into_iter().map(|(key, bytes)| items::from_blob(key, bytes));
        put_all(&self.client, &self.tables.blobs, items.collect::<Result<_>>()?).await
    }

    async fn expire_blobs(&self, keys: &[String], at: Millis) -> Result<()> {
        let update = |key: &String| {
            (Update::builder().table_name(&self.tables.blobs).set_key(Some(items::key(key))))
                .update_expression("SET expires_at = :at")
                .condition_expression("attribute_exists(pk)")
                .expression_attribute_values(":at", number(at / 1_000))
                .build()
                .map(Write::Update)
                .map_err(invalid)
        };
        write_singly(&self.client, keys.iter().map(update).collect::<Result<_>>()?).await.map(drop)
    }

    async fn count_up(&self, key: &str, amount: u64, limit: u64, ends: Millis) -> Result<bool> {
        let Some(most) = limit.checked_sub(amount) else { return Ok(false) };
        let update =
            (Update::builder().table_name(&self.tables.state).set_key(Some(items::key(key))))
                .update_expression("ADD used :amount SET expires_at = :ends")
                .condition_expression("attribute_not_exists(used) OR used <= :most")
                .expression_attribute_values(":amount", number(amount))
                .expression_attribute_values(":most", number(most))
                .expression_attribute_values(":ends", number(ends / 1_000 + 1));
        Ok(self.update_each(vec![update]).await? == [true])
    }
}

#[async_trait]
impl Store for DynamoStore {
    async fn jobs_of(
        &self,
        tenant: &Tenant,
        orders: Range<u64>,
        limit: usize,
    ) -> Result<(Vec<JobId>, u64)> {
        let query = (self.client.query().table_name(&self.tables.state).index_name(TENANT_INDEX))
            .key_condition_expression("tenant = :tenant AND #order BETWEEN :first AND :last")
            .expression_attribute_names("#order", "order")
            .expression_attribute_values(":first", number(orders.start))
            .expression_attribute_values(":last", number(orders.end.saturating_sub(1)))
            .scan_index_forward(false);
        // Over an even share, since partitions fill unevenly.
        let share = limit / 6 + 16;
        let page = |partition| {
            query_up_to(
                query.clone().expression_attribute_values(":tenant", text(partition)),
                share,
                items::to_placed,
            )
        };
        let pages = try_join_all(items::tenant_partitions(tenant).map(page)).await?;
        let full = pages.iter().filter(|page| page.len() == share);
        let covered_from =
            full.filter_map(|page| Some(page.last()?.0 + 1)).max().unwrap_or(orders.start);
        let mut jobs: Vec<_> =
            pages.into_iter().flatten().filter(|(order, _)| *order >= covered_from).collect();
        jobs.sort();
        Ok((jobs.into_iter().rev().map(|(_, id)| id).collect(), covered_from))
    }

    async fn jobs_claimed_by(&self, batch: BatchId) -> Result<Vec<Job>> {
        let scan = (self.client.scan().table_name(&self.tables.state).consistent_read(true))
            .filter_expression("contains(claim, :batch)")
            .expression_attribute_values(":batch", text(batch));
        let items = scan.into_paginator().items().send().try_collect().await;
        items.map_err(failed("Scan"))?.into_iter().map(items::to_job).collect()
    }

    async fn jobs(&self, ids: &[JobId]) -> Result<Vec<Option<Job>>> {
        Ok(self.job_items(ids).await?.into_iter().map(|item| item?.into_job()).collect())
    }

    async fn jobs_of_keys(&self, key_ids: &[JobId]) -> Result<Vec<Option<Job>>> {
        let found = self.job_items(key_ids).await?;
        let aliased = found.iter().filter_map(|item| match item {
            Some(JobItem::Alias(id)) => Some(*id),
            _ => None,
        });
        let mut aliased = self.jobs(&Vec::from_iter(aliased)).await?.into_iter();
        Ok(found.into_iter().map(|item| item?.into_job().or_else(|| aliased.next()?)).collect())
    }

    async fn insert_aliases(&self, aliases: &[(JobId, JobId)]) -> Result<Vec<bool>> {
        let put = |(key_id, job): &(JobId, JobId)| {
            (Put::builder().table_name(&self.tables.state))
                .set_item(Some(items::from_alias(*key_id, *job)?))
                .condition_expression("attribute_not_exists(pk) OR #alias = :job")
                .expression_attribute_names("#alias", "alias")
                .expression_attribute_values(":job", text(job))
                .build()
                .map(Write::Put)
                .map_err(invalid)
        };
        write_each(&self.client, aliases.iter().map(put).collect::<Result<_>>()?).await
    }

    async fn insert_jobs(&self, jobs: &[Job]) -> Result<Vec<bool>> {
        let put = |job: &Job| {
            let put =
                Put::builder().table_name(&self.tables.state).set_item(Some(items::from_job(job)?));
            put.condition_expression("attribute_not_exists(pk)")
                .build()
                .map(Write::Put)
                .map_err(invalid)
        };
        write_each(&self.client, jobs.iter().map(put).collect::<Result<_>>()?).await
    }

    async fn claim(&self, claims: &[(JobId, Claim)]) -> Result<Vec<bool>> {
        let update = |(id, claim): &(JobId, Claim)| {
            let update = self.move_job(
                *id,
                "SET claim = :claim REMOVE #list, summary",
                "attribute_exists(#list) OR claim = :claim",
            );
            Ok(update.expression_attribute_values(":claim", json(claim)?))
        };
        self.update_each(claims.iter().map(update).collect::<Result<_>>()?).await
    }

    async fn cancel(&self, id: JobId) -> Result<bool> {
        let update = self.move_job(
            id,
            "SET cancelled = :yes REMOVE #list, summary, payload",
            "attribute_exists(#list) OR cancelled = :yes",
        );
        let update = update.expression_attribute_values(":yes", AttributeValue::Bool(true));
        Ok(self.update_each(vec![update]).await? == [true])
    }

    async fn confirm(&self, confirmations: &[(JobId, Confirmation)]) -> Result<()> {
        let update = |(id, confirmation): &(JobId, Confirmation)| {
            let update = self.move_job(
                *id,
                "SET stamp = :stamp REMOVE #list, summary, claim, payload",
                "attribute_exists(#list) OR attribute_exists(claim)",
            );
            Ok(update.expression_attribute_values(":stamp", json(confirmation)?))
        };
        self.update_each(confirmations.iter().map(update).collect::<Result<_>>()?).await.map(drop)
    }
}
