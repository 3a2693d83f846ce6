//! REST and GraphQL, over one service layer.

mod auth;
mod body;
mod console;
mod graphql;
mod guard;
mod openapi;
mod problem;
mod rest;
mod service;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use l1w_runtime::Deployment;

use crate::auth::Gateway;
use crate::problem::ApiError;

pub fn router(deployment: Arc<Deployment>) -> Router {
    let no_route = async || ApiError::new(StatusCode::NOT_FOUND, "no such path; see /openapi.json");
    let no_method = async || {
        ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "not for this method; see /openapi.json")
    };
    console::router()
        .route("/health", get(rest::health))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .route("/graphql", post(graphql::serve))
        .route("/v1/jobs", post(rest::submit::create).get(rest::jobs::find))
        .route("/v1/jobs/bulk", post(rest::submit::bulk))
        .route("/v1/jobs/status", post(rest::jobs::status))
        .route("/v1/jobs/{id}", get(rest::jobs::read).delete(rest::jobs::cancel))
        .route("/v1/jobs/{id}/receipt", get(rest::jobs::receipt))
        .route("/v1/jobs/{id}/timeline", get(rest::jobs::timeline))
        .route("/v1/blobs/{versioned_hash}", get(rest::blobs::read))
        .route("/v1/overview", get(rest::overview::read))
        .route("/v1/quote", post(rest::submit::quote))
        .route("/v1/networks", get(rest::networks))
        .route("/v1/datasets/{name}", post(rest::datasets::change).get(rest::datasets::state))
        .route("/v1/datasets/{name}/drafts", post(rest::datasets::draft))
        .route("/v1/datasets/{name}/index/{hash}", get(rest::datasets::index))
        .route("/v1/datasets/{name}/pages/{hash}", get(rest::datasets::page))
        .route("/v1/datasets/{name}/changes/{hash}", get(rest::datasets::changes))
        .route("/v1/debezium", post(rest::debezium::take))
        .route("/v1/debezium/auth/authenticate", post(rest::debezium::log_in))
        .route_layer(middleware::from_fn(guard::refuse_ignored_input))
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .with_state(Arc::new(Gateway::new(deployment)))
}
