//! Refuses a request that says something which its endpoint would ignore. The caller meant it, and what
//! is published cannot be taken back.

use axum::extract::Request;
use axum::http::header::{
    CONTENT_RANGE, CONTENT_TYPE, IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE,
};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use crate::body::IDEMPOTENCY_KEY;
use crate::problem::ApiError;

/// Each header that says how to decode a body, and the values that leave the body as it is.
const ENCODINGS: [(&str, &[&str]); 3] = [
    ("Content-Encoding", &["identity", ""]),
    ("Transfer-Encoding", &["chunked", "identity"]),
    ("Content-Transfer-Encoding", &["binary", "8bit", "7bit"]),
];

pub async fn refuse_ignored_input(request: Request, next: Next) -> Result<Response, ApiError> {
    if !request.method().is_safe() {
        // That one endpoint reads its query, and refuses what it does not know.
        if request.uri().path() != "/v1/jobs" {
            check_query_is_empty(request.uri().query().unwrap_or_default())?;
        }
        check_headers(request.headers())?;
    }
    Ok(next.run(request).await)
}

fn check_query_is_empty(query: &str) -> Result<(), ApiError> {
    match url::form_urlencoded::parse(query.as_bytes()).next() {
        Some((name, _)) => Err(ApiError::invalid(
            String::from_iter(name.chars().take(64)),
            "this call takes no query parameter; its options go in the body",
        )),
        None => Ok(()),
    }
}

fn check_headers(headers: &HeaderMap) -> Result<(), ApiError> {
    for (name, harmless) in ENCODINGS {
        let is_harmless =
            |value: &[u8]| harmless.iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()));
        if !headers.get_all(name).iter().all(|value| is_harmless(value.as_bytes())) {
            let detail = "the body is never decoded; send its own bytes, without this header";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail).at(name));
        }
    }
    for name in [CONTENT_RANGE, IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE] {
        if headers.contains_key(&name) {
            return Err(ApiError::invalid(name, "this header is not supported"));
        }
    }
    for name in [IDEMPOTENCY_KEY, CONTENT_TYPE.as_str()] {
        let mut values = headers.get_all(name).iter();
        if values.next().is_some_and(|first| values.any(|other| other != first)) {
            return Err(ApiError::invalid(name, "it is given two values"));
        }
    }
    let misspelt = headers.keys().find(|name| name.as_str().contains("idempoten"));
    match misspelt.filter(|_| !headers.contains_key(IDEMPOTENCY_KEY)) {
        Some(name) => {
            Err(ApiError::invalid(name, format!("the header is named {IDEMPOTENCY_KEY}")))
        }
        None => Ok(()),
    }
}
