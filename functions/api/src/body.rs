//! Reads request bodies and queries, within limits, into errors that name the field.

use std::fmt::Display;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use l1w_client::wire::strict::TOO_MANY;
use l1w_engine::model::Digest;
use l1w_engine::{Entry, Mode, Submission};
use l1w_runtime::without_quoted_values;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::problem::ApiError;

/// The largest payload, with every byte escaped.
pub const ONE_PAYLOAD: usize = 2 << 20;
/// What Lambda passes to a function.
pub const MANY_PAYLOADS: usize = 6 << 20;

pub const IDEMPOTENCY_KEY: &str = "Idempotency-Key";

pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, ApiError> {
    let key = headers.get(IDEMPOTENCY_KEY).map(|key| String::from_utf8(key.as_bytes().into()));
    key.transpose().map_err(|_| ApiError::invalid(IDEMPOTENCY_KEY, "not UTF-8"))
}

pub async fn bytes(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    axum::body::to_bytes(body, limit).await.map_err(|_| {
        let detail = format!("the body is too large or cut short; the limit is {limit} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    })
}

pub async fn json<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, ApiError> {
    parse(&bytes(body, limit).await?)
}

pub fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, ApiError> {
    let malformed = |error: &serde_json::Error| {
        ApiError::new(StatusCode::BAD_REQUEST, format!("the body is malformed JSON: {error}"))
    };
    let mut reader = serde_json::Deserializer::from_slice(without_bom(body));
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        if error.inner().is_data() {
            misshapen("the body", &error)
        } else {
            malformed(error.inner())
        }
    })?;
    reader.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
        .map_err(|error| misshapen("the query", &error))
}

fn misshapen(whole: &str, error: &serde_path_to_error::Error<impl Display>) -> ApiError {
    let detail = without_quoted_values(&error.inner().to_string());
    let status = match detail.starts_with(TOO_MANY) {
        true => StatusCode::PAYLOAD_TOO_LARGE,
        false => StatusCode::BAD_REQUEST,
    };
    match error.path().iter().next() {
        Some(_) => ApiError::new(status, detail).at(error.path()),
        None => ApiError::new(status, format!("{whole}: {detail}")),
    }
}

/// The fields of which one holds a payload.
pub struct Content {
    pub data: Option<String>,
    pub text: Option<String>,
    pub digest: Option<String>,
}

impl Content {
    /// Also gives the name of the field that held it.
    pub fn submission(
        self,
        prefix: &str,
        key: Option<String>,
        mode: Mode,
    ) -> Result<(Submission, &'static str), ApiError> {
        let invalid = |field, detail| ApiError::invalid(format!("{prefix}{field}"), detail);
        let (data, field) = match (self.data, self.text, self.digest) {
            (None, Some(text), None) => (Bytes::from(text), "text"),
            (Some(data), None, None) => {
                let how = "not valid base64; use the standard alphabet, with padding and without line breaks";
                (BASE64_STANDARD.decode(data).map_err(|_| invalid("data", how))?.into(), "data")
            }
            (None, None, Some(digest)) if mode == Mode::Anchor => {
                let digest = hex::FromHex::from_hex(digest)
                    .map_err(|_| invalid("digest", "a SHA-256 is 64 hex digits"))?;
                return Ok((Submission::anchor(key, Digest(digest)), "digest"));
            }
            (None, None, Some(_)) => {
                return Err(invalid("digest", "only an anchor can have one; set mode to anchor"));
            }
            (None, None, None) => {
                return Err(invalid("data", "the payload is missing; send data (base64) or text"));
            }
            (Some(_), Some(_), _) => {
                return Err(invalid("data", "send either data or text, not both"));
            }
            _ => return Err(invalid("digest", "send either the payload or its digest, not both")),
        };
        Ok((Submission::new(key, Entry::plain(data)).in_mode(mode), field))
    }
}
