use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use l1w_client::wire::{Dataset, DatasetRequest, Draft};
use l1w_dataset::{Changes, Hash, Name, Refusal};
use l1w_engine::Rejection;
use l1w_engine::model::Reason;
use l1w_publishing::{DatasetEdit, DatasetError, DatasetState, Download};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Binary;
use crate::auth::Visitor;
use crate::body::{self, IDEMPOTENCY_KEY};
use crate::problem::ApiError;
use crate::service::Service;

type Parsed<T> = Result<Path<T>, PathRejection>;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct NetworkQuery {
    #[param(example = "local")]
    network: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Span {
    /// The version that the mirror has.
    after: u64,
    /// The version whose total hash is in the path.
    version: u64,
}

impl From<DatasetError> for ApiError {
    fn from(error: DatasetError) -> Self {
        let (status, field) = match &error {
            DatasetError::Rejected(Rejection::LargerThanLimit(_)) => {
                (StatusCode::PAYLOAD_TOO_LARGE, "put")
            }
            DatasetError::Rejected(why) => {
                return Self::rejected(why.clone(), |_, _| IDEMPOTENCY_KEY.into());
            }
            DatasetError::Invalid(Refusal::BadName) => (StatusCode::BAD_REQUEST, "name"),
            DatasetError::Invalid(Refusal::EmptyKey | Refusal::PutAndDeleted) => {
                (StatusCode::BAD_REQUEST, "put")
            }
            DatasetError::Invalid(_) => (StatusCode::PAYLOAD_TOO_LARGE, "put"),
            DatasetError::Taken => (StatusCode::FORBIDDEN, "name"),
            DatasetError::Unsupported => (StatusCode::BAD_REQUEST, "network"),
            DatasetError::StaleDraft | DatasetError::Emptied => (StatusCode::CONFLICT, "base"),
            DatasetError::DraftTooLong => (StatusCode::PAYLOAD_TOO_LARGE, "base"),
        };
        Self::new(status, error).at(field)
    }
}

fn name_in(path: Parsed<Name>) -> Result<Name, DatasetError> {
    Ok(path.map_err(|_| Refusal::BadName)?.0)
}

async fn read_edit(body: Body, key: Option<String>) -> Result<(String, DatasetEdit), ApiError> {
    let DatasetRequest { network, put, delete, base, serve } =
        body::json(body, body::MANY_PAYLOADS).await?;
    Ok((network, DatasetEdit { changes: Changes { put, delete }, base, serve, key }))
}

fn to_wire(name: &Name, state: DatasetState, reason: Option<Reason>) -> Json<Dataset> {
    let DatasetState { network, publisher, version, hash, published, served } = state;
    let reason = reason.filter(|_| published < version).map(|reason| reason.name().into());
    Json(Dataset {
        name: name.to_string(),
        network,
        publisher: publisher.0,
        version,
        hash,
        published,
        reason,
        served,
    })
}

/// Make a version of a dataset.
#[utoipa::path(
    post, path = "/v1/datasets/{name}", request_body = DatasetRequest,
    params(("name" = String, Path, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$", example = "blocked"), ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 512, description = "Makes a repeat safe, even after other writers' versions.")),
    responses((status = 202, description = "The version, stored durably; the latest if nothing changed.", body = Dataset))
)]
pub async fn change(
    service: Service,
    name: Parsed<Name>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Dataset>), ApiError> {
    let (name, (network, edit)) =
        (name_in(name)?, read_edit(body, body::idempotency_key(&headers)?).await?);
    let state = service.configured.datasets.change(&service.tenant, &network, &name, &edit).await?;
    Ok((StatusCode::ACCEPTED, to_wire(&name, state, None)))
}

/// Store a share of a change that is too large for one request.
#[utoipa::path(
    post, path = "/v1/datasets/{name}/drafts", request_body = DatasetRequest,
    params(("name" = String, Path, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$", example = "blocked")),
    responses((status = 200, description = "The `base` of the next request.", body = Draft))
)]
pub async fn draft(
    service: Service,
    name: Parsed<Name>,
    body: Body,
) -> Result<Json<Draft>, ApiError> {
    let (name, (network, edit)) = (name_in(name)?, read_edit(body, None).await?);
    Ok(Json(Draft {
        hash: service.configured.datasets.draft(&service.tenant, &network, &name, &edit).await?,
    }))
}

/// Read a dataset's latest version, and how far it has got.
#[utoipa::path(
    get, path = "/v1/datasets/{name}", params(("name" = String, Path, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$", example = "blocked"), NetworkQuery),
    responses((status = 200, description = "The dataset.", body = Dataset))
)]
pub async fn state(
    service: Service,
    name: Parsed<Name>,
    uri: Uri,
) -> Result<Json<Dataset>, ApiError> {
    let (name, NetworkQuery { network }) = (name_in(name)?, body::query(&uri)?);
    let found = service.configured.datasets.state(&service.tenant, &network, &name).await?;
    let (state, reason) =
        found.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is no such dataset"))?;
    Ok(to_wire(&name, state, reason))
}

async fn download(
    visitor: Visitor,
    path: Parsed<(Name, Hash)>,
    what: impl FnOnce(Hash) -> Download,
) -> Result<Response, ApiError> {
    let missing =
        || ApiError::new(StatusCode::NOT_FOUND, "no dataset that is served, or is yours, has this");
    let Path((name, hash)) = path.map_err(|_| missing())?;
    let found =
        visitor.configured.datasets.download(visitor.tenant.as_ref(), &name, what(hash)).await?;
    let (bytes, served) = found.ok_or_else(missing)?;
    let audience = if served { "public" } else { "private" };
    Ok(([(CACHE_CONTROL, format!("{audience}, max-age=31536000, immutable"))], bytes)
        .into_response())
}

/// Fetch the page hashes under a total hash.
#[utoipa::path(
    get, path = "/v1/datasets/{name}/index/{hash}", params(("name" = String, Path, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"), ("hash" = String, Path, pattern = "^[0-9a-f]{64}$")), security((), ("api_key" = [])),
    responses((status = 200, description = "The index.", body = inline(Binary), content_type = "application/octet-stream"))
)]
pub async fn index(visitor: Visitor, path: Parsed<(Name, Hash)>) -> Result<Response, ApiError> {
    download(visitor, path, Download::Index).await
}

/// Fetch a page by its hash.
#[utoipa::path(
    get, path = "/v1/datasets/{name}/pages/{hash}", params(("name" = String, Path, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"), ("hash" = String, Path, pattern = "^[0-9a-f]{64}$")), security((), ("api_key" = [])),
    responses((status = 200, description = "The page, compressed.", body = inline(Binary), content_type = "application/octet-stream"))
)]
pub async fn page(visitor: Visitor, path: Parsed<(Name, Hash)>) -> Result<Response, ApiError> {
    download(visitor, path, Download::Page).await
}

/// Fetch the changes between two versions. The answer is 404 if comparing pages is cheaper.
#[utoipa::path(
    get, path = "/v1/datasets/{name}/changes/{hash}", params(("name" = String, Path, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"), ("hash" = String, Path, pattern = "^[0-9a-f]{64}$"), Span), security((), ("api_key" = [])),
    responses((status = 200, description = "The changes, compressed.", body = inline(Binary), content_type = "application/octet-stream"))
)]
pub async fn changes(
    visitor: Visitor,
    path: Parsed<(Name, Hash)>,
    uri: Uri,
) -> Result<Response, ApiError> {
    let Span { after, version } = body::query(&uri)?;
    download(visitor, path, |hash| Download::Changes { after, version, hash }).await
}
