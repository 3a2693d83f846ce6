use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{StatusCode, Uri};
use jiff::Timestamp;
use l1w_client::wire::{
    Job, JobList, JobOrList, JobQuery, JobStatus, Receipt, StatusAnswer, StatusRequest, Timeline,
};
use l1w_engine::JobFilter;
use l1w_engine::limits::MAX_REQUEST_ITEMS;
use l1w_engine::model::{JobId, Moments};
use l1w_runtime::documents;
use uuid::Uuid;

use crate::body;
use crate::problem::ApiError;
use crate::service::Service;

const DEFAULT_PAGE: usize = 100;
const _: () = assert!(l1w_client::wire::MAX_ITEMS == MAX_REQUEST_ITEMS);

fn no_such_job() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "this tenant has no such job")
}

fn job_id(path: Result<Path<Uuid>, PathRejection>) -> Result<JobId, ApiError> {
    path.map(|path| JobId(path.0)).map_err(|_| no_such_job())
}

pub fn present(job: Option<Job>) -> Result<Json<Job>, ApiError> {
    match job.ok_or_else(no_such_job)? {
        Job { status: JobStatus::Cancelled, .. } => Err(ApiError::new(
            StatusCode::GONE,
            "the job was cancelled; use a new key to publish it",
        )),
        job => Ok(Json(job)),
    }
}

/// Read a job.
#[utoipa::path(
    get, path = "/v1/jobs/{id}", params(("id" = Uuid, Path)),
    responses((status = 200, description = "The job.", body = Job))
)]
pub async fn read(
    service: Service,
    id: Result<Path<Uuid>, PathRejection>,
) -> Result<Json<Job>, ApiError> {
    present(service.job(job_id(id)?).await?)
}

/// List jobs, or find one by its idempotency key.
#[utoipa::path(
    get, path = "/v1/jobs", params(JobQuery),
    responses((status = 200, description = "With `key` the job, and without it a page.", body = JobOrList))
)]
pub async fn find(service: Service, uri: Uri) -> Result<Json<JobOrList>, ApiError> {
    Ok(Json(match body::query(&uri)? {
        JobQuery {
            key: Some(key),
            status: None,
            since: None,
            until: None,
            limit: None,
            cursor: None,
        } => {
            let job = service.engine().jobs_by_key(&service.tenant, &[key]).await?.pop().flatten();
            let id = job.map(|job| job.id);
            JobOrList::Job(present(service.job(id.ok_or_else(no_such_job)?).await?)?.0.into())
        }
        JobQuery { key: Some(_), .. } => {
            return Err(ApiError::invalid("key", "it goes with no other parameter"));
        }
        query => {
            let page = service.engine().list_jobs(&service.tenant, &filter_of(query)?).await?;
            let jobs = page.jobs.into_iter().map(documents::job).collect();
            JobOrList::List(JobList { jobs, next: page.cursor.map(|cursor| cursor.to_string()) })
        }
    }))
}

fn filter_of(query: JobQuery) -> Result<JobFilter, ApiError> {
    let limit = Some(query.limit.unwrap_or(DEFAULT_PAGE))
        .filter(|limit| (1..=MAX_REQUEST_ITEMS).contains(limit));
    let cursor = query.cursor.map(|cursor| cursor.parse()).transpose();
    let millis = |time: Timestamp| time.as_millisecond().max(0) as u64;
    Ok(JobFilter {
        accepted: query.since.map_or(0, millis)..query.until.map_or(u64::MAX, millis),
        cursor: cursor
            .map_err(|_| ApiError::invalid("cursor", "send the `next` of the page before"))?,
        limit: limit.ok_or_else(|| {
            ApiError::invalid("limit", format!("it is from 1 to {MAX_REQUEST_ITEMS}"))
        })?,
        wants: Box::new(move |status| {
            query.status.is_none_or(|wanted| wanted == documents::status(status))
        }),
    })
}

/// Fetch the receipt of a CONFIRMED job.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/receipt", params(("id" = Uuid, Path)),
    responses((status = 200, description = "What `l1w verify` checks.", body = Receipt))
)]
pub async fn receipt(
    service: Service,
    id: Result<Path<Uuid>, PathRejection>,
) -> Result<Json<Receipt>, ApiError> {
    let id = job_id(id)?;
    if let Some(receipt) = service.engine().receipt(&service.tenant, id).await? {
        return Ok(Json(receipt));
    }
    let Json(Job { reason, .. }) = present(service.job(id).await?)?;
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let detail = format!("the job is not CONFIRMED yet{reason}; ask for its receipt once it is");
    Err(ApiError::new(StatusCode::CONFLICT, detail))
}

/// Read when each of a job's steps happened.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/timeline", params(("id" = Uuid, Path)),
    responses((status = 200, description = "The job, and the times.", body = Timeline))
)]
pub async fn timeline(
    service: Service,
    id: Result<Path<Uuid>, PathRejection>,
) -> Result<Json<Timeline>, ApiError> {
    let id = job_id(id)?;
    let Json(job) = present(service.job(id).await?)?;
    let (opened, moments) = service.engine().moments(&service.tenant, id).await?.unzip();
    let Moments { sealed, mined, confirmed, .. } = moments.unwrap_or_default();
    let [batched_at, sealed_at, mined_at, confirmed_at] =
        [opened, sealed, mined, confirmed].map(|at| at.map(documents::time));
    Ok(Json(Timeline { job, batched_at, sealed_at, mined_at, confirmed_at }))
}

/// Read many jobs.
#[utoipa::path(
    post, path = "/v1/jobs/status", request_body = StatusRequest,
    responses((status = 200, description = "The jobs.", body = StatusAnswer))
)]
pub async fn status(service: Service, body: Body) -> Result<Json<StatusAnswer>, ApiError> {
    let StatusRequest { ids } = body::json(body, body::ONE_PAYLOAD).await?;
    let mut jobs = service.jobs(&Vec::from_iter(ids.into_iter().map(JobId))).await?;
    for job in &mut jobs {
        job.take_if(|job| job.status == JobStatus::Cancelled);
    }
    Ok(Json(StatusAnswer { jobs }))
}

/// Cancel a job that no batch has claimed.
#[utoipa::path(
    delete, path = "/v1/jobs/{id}", params(("id" = Uuid, Path)),
    responses((status = 204, description = "It will never be published."))
)]
pub async fn cancel(
    service: Service,
    id: Result<Path<Uuid>, PathRejection>,
) -> Result<StatusCode, ApiError> {
    match service.engine().cancel(&service.tenant, job_id(id)?).await?.ok_or_else(no_such_job)? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(ApiError::new(StatusCode::CONFLICT, "too late: a batch has claimed the job")),
    }
}
