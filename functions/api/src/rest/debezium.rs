//! The endpoint of Debezium Server's HTTP sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use l1w_change::debezium::{self, Message};
use l1w_change::{Encoded, publish};
use l1w_client::wire::strict::at_most;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::auth::Gateway;
use crate::body;
use crate::problem::ApiError;
use crate::service::Service;

/// Ten years, so that the sink never asks to refresh what is only an API key.
const TOKEN_MILLISECONDS: u64 = 10 * 365 * 86_400_000;

/// Far more than Debezium puts in a batch.
const MAX_RECORDS: usize = 50_000;

#[derive(Deserialize)]
#[serde(transparent)]
struct Records<'a>(
    #[serde(borrow, deserialize_with = "at_most::<MAX_RECORDS, _, _, _>")] Vec<&'a RawValue>,
);

#[derive(Default, Serialize, ToSchema)]
pub struct Captured {
    /// Events that are jobs now, or were already.
    events: usize,
    /// Changes that can never be published; see `l1w capture set-aside`.
    set_aside: usize,
}

/// Take a Debezium change event, or an array of them.
///
/// Events of a table that this tenant has no mapping for are dropped.
#[utoipa::path(
    post, path = "/v1/debezium", request_body = Object,
    responses((status = 200, description = "Stored durably; a repeat publishes nothing twice.", body = Captured))
)]
pub async fn take(service: Service, body: Body) -> Result<Json<Captured>, ApiError> {
    let invalid = |why: &dyn std::fmt::Display| ApiError::new(StatusCode::BAD_REQUEST, why);
    let body = body::bytes(body, body::MANY_PAYLOADS).await?;
    let records: Vec<&RawValue> = match body::without_bom(&body).trim_ascii() {
        [] => Vec::new(),
        [b'[', ..] => body::parse::<Records>(&body)?.0,
        _ => vec![body::parse(&body)?],
    };

    let mappings = &service.configured.settings.capture;
    if mappings.values().all(|mapping| mapping.tenant != service.tenant) {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "the settings have no [capture.TABLE] for this tenant",
        ));
    }
    let mut by_table: BTreeMap<&String, Vec<Encoded>> = BTreeMap::new();
    for record in records {
        let value = debezium::parse(record).map_err(|why| invalid(&why))?;
        let Some(message) = Message::open(&value).map_err(|why| invalid(&why))? else { continue };
        match mappings.get_key_value(&message.table()) {
            Some((table, mapping)) if mapping.tenant == service.tenant => {
                let change = message.change(mapping).map_err(|why| invalid(&why))?;
                by_table.entry(table).or_default().push(Encoded::new(table, mapping, &change));
            }
            // Dropping these would lose changes that someone means to publish.
            Some((table, _)) => {
                return Err(ApiError::new(
                    StatusCode::FORBIDDEN,
                    format!("another tenant captures {table}"),
                ));
            }
            None => tracing::info!(table = message.table(), "dropped a change that has no mapping"),
        }
    }
    let mut captured = Captured::default();
    for (table, changes) in by_table {
        let published = publish(service.engine(), &mappings[table], &changes).await;
        let published =
            published.map_err(|rejection| ApiError::rejected(rejection, |_, _| "body".into()))?;
        captured.events += published.events;
        captured.set_aside += published.set_aside;
    }
    Ok(Json(captured))
}

#[derive(Deserialize, ToSchema)]
pub struct Login {
    /// An API key.
    password: String,
}

#[derive(Serialize, ToSchema)]
pub struct Token {
    jwt: String,
    /// In milliseconds.
    expires_in: u64,
}

/// Log Debezium Server in.
///
/// Its sink sends only a token that it got by logging in, so this hands the API key back as one.
#[utoipa::path(
    post, path = "/v1/debezium/auth/authenticate", security(()), request_body = Login,
    responses((status = 200, description = "The key is valid.", body = Token))
)]
pub async fn log_in(
    State(gateway): State<Arc<Gateway>>,
    body: Body,
) -> Result<Json<Token>, ApiError> {
    let Login { password } = body::json(body, body::ONE_PAYLOAD).await?;
    gateway.admit(&password, "password").await?;
    Ok(Json(Token { jwt: password, expires_in: TOKEN_MILLISECONDS }))
}
