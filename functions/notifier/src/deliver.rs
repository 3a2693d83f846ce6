//! Delivers what is on the queue. A message that fails comes back later, and in the end is dead-lettered.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent, SqsMessage};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::join_all;
use l1w_client::wire::Event;
use l1w_engine::model::Tenant;
use l1w_engine::{Result, Status};
use l1w_runtime::documents;
use l1w_tenants::Webhook;

use crate::{Notice, Notifier};

/// Jitter may double it.
const LONGEST_DELAY: Duration = Duration::from_secs(3 * 3_600);

fn delay_after(message: &SqsMessage) -> Duration {
    let tries =
        message.attributes.get("ApproximateReceiveCount").and_then(|count| count.parse().ok());
    let backoff =
        ExponentialBuilder::new().with_max_delay(LONGEST_DELAY).without_max_times().with_jitter();
    backoff.build().nth(tries.unwrap_or(1usize).clamp(1, 64) - 1).unwrap_or(LONGEST_DELAY)
}

impl Notifier {
    pub async fn deliver(&self, event: SqsEvent) -> SqsBatchResponse {
        let parse =
            |message: &SqsMessage| serde_json::from_str::<Notice>(message.body.as_deref()?).ok();
        let notices: Vec<_> = event.records.iter().map(parse).collect();
        let webhooks = &self
            .engine
            .tenants
            .webhooks(notices.iter().flatten().map(|notice| &notice.tenant).collect())
            .await;
        let attempts = event.records.iter().zip(&notices).map(|(message, notice)| async move {
            let why = self.deliver_one(notice.as_ref(), webhooks).await.err()?;
            let (tenant, job) = notice
                .as_ref()
                .map(|notice| (notice.tenant.to_string(), notice.job.to_string()))
                .unzip();
            tracing::warn!(tenant, job, why, "a webhook was not delivered");
            self.queue
                .delay(message.receipt_handle.as_deref().unwrap_or_default(), delay_after(message))
                .await;
            message.message_id.clone()
        });
        let mut response = SqsBatchResponse::default();
        join_all(attempts).await.into_iter().flatten().for_each(|id| response.add_failure(id));
        response
    }

    async fn deliver_one(
        &self,
        notice: Option<&Notice>,
        webhooks: &Result<BTreeMap<Tenant, Webhook>>,
    ) -> Result<(), String> {
        let Notice { tenant, job, at } = notice.ok_or("the message is malformed")?;
        // It has been switched off since.
        let Some(webhook) = webhooks.as_ref().map_err(ToString::to_string)?.get(tenant) else {
            return Ok(());
        };
        let view = self
            .engine
            .status(tenant, &[*job])
            .await
            .map_err(|error| error.to_string())?
            .pop()
            .flatten();
        let view = view
            .filter(|view| view.status == Status::Confirmed)
            .ok_or("the table does not show it as CONFIRMED")?;
        let event =
            Event { kind: "job.confirmed".into(), timestamp: *at, data: documents::job(view) };
        let body = serde_json::to_string(&event).map_err(|error| error.to_string())?;
        self.poster.post(webhook, &format!("confirmed_{job}"), body).await
    }
}
