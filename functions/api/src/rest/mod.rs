pub mod blobs;
pub mod datasets;
pub mod debezium;
pub mod jobs;
pub mod overview;
pub mod submit;

use axum::Json;
use l1w_client::wire::Networks;
use serde_json::{Value, json};

use crate::problem::ApiError;
use crate::service::Service;

/// Raw bytes.
#[derive(utoipa::ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct Binary(Vec<u8>);

/// Whether the API is up.
#[utoipa::path(get, path = "/health", security(()), responses((status = 200, description = "It is.")))]
pub async fn health() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// The networks, with each lane's address and balance.
#[utoipa::path(get, path = "/v1/networks", responses((status = 200, description = "The networks.", body = Networks)))]
pub async fn networks(service: Service) -> Result<Json<Networks>, ApiError> {
    Ok(Json(Networks { networks: service.networks().await? }))
}
