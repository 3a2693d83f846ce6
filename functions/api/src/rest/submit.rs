use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use l1w_client::wire::{
    BulkAnswer, BulkItem, BulkRequest, Job, JobRequest, Mode, Quote, QuoteRequest,
};
use l1w_engine::limits::MAX_PAYLOAD_BYTES;
use l1w_engine::model::Source;
use l1w_engine::{Entry, Rejection, Scoping, Submission};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Binary;
use super::jobs::present;
use crate::body::{self, Content, IDEMPOTENCY_KEY};
use crate::problem::ApiError;
use crate::service::Service;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RawQuery {
    /// For an `application/octet-stream` body only.
    network: Option<String>,
    /// For an `application/octet-stream` body only.
    mode: Option<Mode>,
}

/// Publish one payload.
#[utoipa::path(
    post, path = "/v1/jobs",
    params(RawQuery, ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 512, description = "Makes a repeat safe.")),
    request_body(content((JobRequest = "application/json"), (inline(Binary) = "application/octet-stream"))),
    responses(
        (status = 202, description = "The new job, stored durably.", body = Job),
        (status = 200, description = "The job that this key already made.", body = Job),
    )
)]
pub async fn create(
    service: Service,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Job>), ApiError> {
    let key = body::idempotency_key(&headers)?;
    let content_type = headers.get(CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
    let is_raw = content_type.is_some_and(|value| value.starts_with(b"application/octet-stream"));
    let (network, (submission, field)) = match (is_raw, body::query(&uri)?) {
        (true, RawQuery { network: Some(network), mode }) => {
            let entry = Entry::plain(body::bytes(body, MAX_PAYLOAD_BYTES).await?);
            (network, (Submission::new(key, entry).in_mode(mode.unwrap_or_default()), "body"))
        }
        (true, _) => return Err(ApiError::invalid("network", "missing; add ?network=NAME")),
        (false, RawQuery { network: None, mode: None }) => {
            let JobRequest { network, data, text, digest, mode } =
                body::json(body, body::ONE_PAYLOAD).await?;
            (network, Content { data, text, digest }.submission("", key, mode.unwrap_or_default())?)
        }
        (false, _) => {
            let detail = "a query goes with a raw body; send application/octet-stream";
            return Err(ApiError::invalid("Content-Type", detail));
        }
    };
    let answer = service.submit(Scoping::default(), &network, &[submission]).await;
    let name = |_, is_key| if is_key { IDEMPOTENCY_KEY } else { field }.to_owned();
    let mut answer = answer.map_err(|rejection| ApiError::rejected(rejection, name))?;
    let status = if answer.created == 0 { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, present(answer.jobs.pop())?))
}

/// Publish many payloads.
#[utoipa::path(
    post, path = "/v1/jobs/bulk", request_body = BulkRequest,
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 512, description = "Makes a repeat of the whole request safe. Its items then need no keys.")),
    responses((status = 202, description = "The jobs, stored durably.", body = BulkAnswer))
)]
pub async fn bulk(
    service: Service,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<BulkAnswer>), ApiError> {
    let key = body::idempotency_key(&headers)?;
    let request: BulkRequest = body::json(body, body::MANY_PAYLOADS).await?;
    if let Some(index) = request.items.iter().position(|item| item.key == key) {
        let detail = match key {
            None => format!("missing; give each item a key, or the request an {IDEMPOTENCY_KEY}"),
            Some(_) => format!("it is the request's {IDEMPOTENCY_KEY} too; leave one of them out"),
        };
        return Err(ApiError::invalid(format!("items[{index}].key"), detail));
    }
    let items = Items::read(request.items, request.mode)?;
    let scoping =
        Scoping { source: request.source.as_deref().map(Source::named), key: key.as_deref() };
    let answer = service.submit(scoping, &request.network, &items.submissions).await;
    Ok((StatusCode::ACCEPTED, Json(answer.map_err(|why| items.explain(why))?)))
}

/// Price payloads, without storing them.
#[utoipa::path(
    post, path = "/v1/quote", request_body = QuoteRequest,
    responses((status = 200, description = "The price.", body = Quote))
)]
pub async fn quote(service: Service, body: Body) -> Result<Json<Quote>, ApiError> {
    let request: QuoteRequest = body::json(body, body::MANY_PAYLOADS).await?;
    let items = Items::read(request.items, request.mode)?;
    let quote = service.engine().quote(&service.tenant, &request.network, &items.submissions).await;
    let quote = quote.map_err(|why| items.explain(why))?;
    Ok(Json(Quote {
        gas: quote.gas,
        blob_gas: quote.blob_gas,
        fee: quote.fee.to_string(),
        gas_unbatched: quote.gas_unbatched,
    }))
}

/// A request's items, and the field that held each one's payload.
#[derive(Default)]
struct Items {
    submissions: Vec<Submission>,
    fields: Vec<&'static str>,
}

impl Items {
    fn read(items: Vec<BulkItem>, mode: Option<Mode>) -> Result<Self, ApiError> {
        let mut read = Self::default();
        for (index, BulkItem { key, data, text, digest }) in items.into_iter().enumerate() {
            let (submission, field) = Content { data, text, digest }.submission(
                &format!("items[{index}]."),
                key,
                mode.unwrap_or_default(),
            )?;
            read.submissions.push(submission);
            read.fields.push(field);
        }
        Ok(read)
    }

    fn explain(&self, rejection: Rejection) -> ApiError {
        ApiError::rejected(rejection, |index, is_key| {
            format!("items[{index}].{}", if is_key { "key" } else { self.fields[index] })
        })
    }
}
