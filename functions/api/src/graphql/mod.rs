mod bytes;
mod check;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use async_graphql::{
    Context, EmptySubscription, Enum, ID, InputValueError, InputValueResult, Name, Object, Request,
    Response, Scalar, ScalarType, Schema, ServerError, SimpleObject, Value,
};
use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use l1w_client::wire::JobStatus;
use l1w_engine::model::JobId;
use l1w_engine::{Entry, Submission};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use self::bytes::{Byte, fold_literals, fold_variable};
use crate::body::{self, IDEMPOTENCY_KEY};
use crate::problem::ApiError;
use crate::service::Service;

/// Four for each mutation.
const MAX_VARIABLES: usize = 400;

static SCHEMA: LazyLock<Schema<Query, Mutation, EmptySubscription>> = LazyLock::new(|| {
    // Just enough for the introspection query of common tools.
    let schema = Schema::build(Query, Mutation, EmptySubscription);
    schema.limit_depth(16).limit_complexity(500).limit_directives(8).finish()
});

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document<'a> {
    query: String,
    operation_name: Option<String>,
    #[serde(borrow)]
    variables: Option<BTreeMap<Cow<'a, str>, &'a RawValue>>,
    /// What GraphQL clients add for their own use.
    #[serde(rename = "extensions")]
    _extensions: Option<IgnoredAny>,
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
}

/// The header's idempotency key, which stands for that of the request's one mutation.
struct HeaderKey(String);

fn prepare(document: Document, header_key: Option<String>) -> Result<Request, ServerError> {
    let refuse = |message: String| ServerError::new(message, None);
    let mut request = Request::new(fold_literals(&document.query));
    check::check_text(&request.query).map_err(refuse)?;
    let variables = document.variables.unwrap_or_default();
    if variables.len() > MAX_VARIABLES {
        return Err(refuse(format!("a request has at most {MAX_VARIABLES} variables")));
    }
    for (name, json) in variables {
        let value = fold_variable(json).map_err(|why| refuse(format!("${name:.64}: {why}")))?;
        request.variables.insert(Name::new(name), value);
    }
    let parsed = async_graphql::parser::parse_query(&request.query)?;
    let operation = document.operation_name;
    let payloads =
        check::check_document(&parsed, &request.variables, operation.as_deref()).map_err(refuse)?;
    request.set_parsed_query(parsed);
    request.operation_name = operation;
    match header_key {
        Some(_) if payloads > 1 => Err(refuse(format!(
            "{IDEMPOTENCY_KEY}: one key cannot stand for several mutations; give each an idempotencyKey"
        ))),
        Some(key) => Ok(request.data(HeaderKey(key))),
        None => Ok(request),
    }
}

pub async fn serve(
    service: Service,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Response>, ApiError> {
    let body = body::bytes(body, body::ONE_PAYLOAD).await?;
    let mut response = match prepare(body::parse(&body)?, body::idempotency_key(&headers)?) {
        Ok(request) => SCHEMA.execute(request.data(service)).await,
        Err(error) => Response::from_errors(vec![error]),
    };
    for error in &mut response.errors {
        // A syntax error quotes its line of the query, payload and all.
        if let Some(("", quoted)) = error.message.split_once(" --> ") {
            error.message =
                format!("syntax error: {}", quoted.rsplit("= ").next().unwrap_or_default());
        }
    }
    Ok(Json(response))
}

struct Network(String);

/// A configured network's name, written LOCAL or "local".
#[Scalar]
impl ScalarType for Network {
    fn parse(value: Value) -> InputValueResult<Self> {
        match value {
            Value::Enum(name) => Ok(Self(name.to_string())),
            Value::String(name) => Ok(Self(name)),
            _ => Err(InputValueError::custom("a network is a name")),
        }
    }

    fn to_value(&self) -> Value {
        self.0.as_str().into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Enum)]
enum EmbedStatus {
    Pending,
    Mempool,
    Confirmed,
}

#[derive(SimpleObject)]
struct StatusResult {
    tx_hash: Option<ID>,
    status: Option<EmbedStatus>,
    tx_hashes: Option<Vec<ID>>,
    index: Option<usize>,
    reason: Option<String>,
}

fn failure(error: impl Into<ApiError>) -> async_graphql::Error {
    error.into().message().into()
}

struct Query;

#[Object]
impl Query {
    /// Null for a job that is unknown or cancelled.
    async fn status(
        &self,
        context: &Context<'_>,
        uuid: ID,
    ) -> async_graphql::Result<Option<StatusResult>> {
        let Ok(id) = uuid.parse() else { return Ok(None) };
        let job = context.data::<Service>()?.job(JobId(id)).await.map_err(failure)?;
        Ok(job.and_then(|job| {
            let status = match job.status {
                JobStatus::Pending => EmbedStatus::Pending,
                JobStatus::Mempool => EmbedStatus::Mempool,
                JobStatus::Confirmed => EmbedStatus::Confirmed,
                JobStatus::Cancelled => return None,
            };
            Some(StatusResult {
                tx_hash: job.tx_hash.map(ID),
                status: Some(status),
                tx_hashes: job.tx_hashes.map(|hashes| hashes.into_iter().map(ID).collect()),
                index: job.index,
                reason: job.reason,
            })
        }))
    }
}

/// With ANCHOR only a root of salted hashes goes on chain. With BLOB the bytes may go in a blob, which nodes
/// keep for 18 days.
#[derive(Clone, Copy, PartialEq, Eq, Enum)]
#[graphql(remote = "l1w_engine::Mode")]
enum EmbedMode {
    Embed,
    Anchor,
    Blob,
}

struct Mutation;

#[Object]
impl Mutation {
    /// Publishes 1 byte to 256 KiB, and returns the job's id.
    #[graphql(complexity = 5)]
    async fn embed_data(
        &self,
        context: &Context<'_>,
        data: Vec<Option<Byte>>,
        network: Network,
        idempotency_key: Option<String>,
        mode: Option<EmbedMode>,
    ) -> async_graphql::Result<Option<ID>> {
        let byte = |(index, byte): (usize, Option<Byte>)| {
            byte.map(|byte| byte.0).ok_or_else(|| format!("data[{index}]: a byte cannot be null"))
        };
        let data = data.into_iter().enumerate().map(byte).collect::<Result<Vec<_>, _>>()?.concat();
        let key = match (idempotency_key, context.data_opt::<HeaderKey>()) {
            (Some(own), Some(HeaderKey(header))) if own != *header => {
                return Err(format!(
                    "idempotencyKey: it differs from the header {IDEMPOTENCY_KEY}"
                )
                .into());
            }
            (own, header) => own.or(header.map(|header| header.0.clone())),
        };
        let submission = Submission::new(key, Entry::plain(data))
            .in_mode(mode.map(Into::into).unwrap_or_default());
        let answer =
            context.data::<Service>()?.submit(Default::default(), &network.0, &[submission]).await;
        let name = |_, is_key| if is_key { "idempotencyKey" } else { "data" }.to_owned();
        let answer = answer.map_err(|rejection| failure(ApiError::rejected(rejection, name)))?;
        match answer.jobs.first() {
            Some(job) if job.status != JobStatus::Cancelled => Ok(Some(job.id.into())),
            _ => Err("idempotencyKey: its job was cancelled; use a new key to publish it".into()),
        }
    }
}
