use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};
use hex::FromHex;
use l1w_engine::model::Digest;

use super::Binary;
use crate::auth::Visitor;
use crate::problem::ApiError;

/// Fetch a blob that the service has sent, also after beacon nodes have dropped it.
#[utoipa::path(
    get, path = "/v1/blobs/{versioned_hash}", params(("versioned_hash" = String, Path, pattern = "^0x[0-9a-f]{64}$")), security((), ("api_key" = [])),
    responses((status = 200, description = "Its 131,072 bytes.", body = inline(Binary), content_type = "application/octet-stream"))
)]
pub async fn read(
    visitor: Visitor,
    hash: Result<Path<String>, PathRejection>,
) -> Result<Response, ApiError> {
    let missing =
        || ApiError::new(StatusCode::NOT_FOUND, "no blob with this versioned hash is kept here");
    let hash = hash.ok().and_then(|hash| FromHex::from_hex(hash.trim_start_matches("0x")).ok());
    let blob = visitor.configured.engine.blob(Digest(hash.ok_or_else(missing)?)).await?;
    let cache = [(CACHE_CONTROL, "public, max-age=31536000, immutable")];
    Ok((cache, blob.ok_or_else(missing)?).into_response())
}
