//! Carries one JSON-RPC request to one node.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder};
use url::Url;

use crate::Reply;

/// Common firewall rules refuse a request without one.
const USER_AGENT: &str = concat!("l1w/", env!("CARGO_PKG_VERSION"));
/// Several times the largest block of any chain.
const MAX_ANSWER_BYTES: usize = 128 << 20;

/// A node's URL. Any part but the host may hold a secret, so only the host is ever shown.
#[derive(Clone, PartialEq, Eq)]
pub struct NodeUrl(Url);

impl NodeUrl {
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for NodeUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("a node's URL must start with http:// or https:// and name a host")
    }
}

impl fmt::Display for NodeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    #[error("no connection")]
    Unreachable,
    #[error("its gateway got no answer from a node")]
    Unavailable,
    #[error("timed out")]
    TimedOut,
    #[error("rate limited")]
    RateLimited,
    #[error("its plan has no calls left for the day or month")]
    QuotaSpent,
    #[error("the request is too large")]
    TooLarge,
    #[error("HTTP status {0}")]
    Status(u16),
    #[error("not a JSON-RPC answer")]
    Malformed,
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// Safe to show.
    fn name(&self) -> String;

    async fn post(&self, request: Bytes) -> Result<Reply, TransportError>;
}

pub struct HttpTransport {
    /// Made on first use: reading the system's root certificates slows a cold start.
    client: OnceLock<Option<Client>>,
    url: NodeUrl,
}

#[async_trait]
impl Transport for HttpTransport {
    fn name(&self) -> String {
        self.url.to_string()
    }

    async fn post(&self, request: Bytes) -> Result<Reply, TransportError> {
        let post = self.client()?.post(self.url.0.clone());
        Self::send(post.header(CONTENT_TYPE, "application/json").body(request)).await
    }
}

impl HttpTransport {
    pub fn new(url: NodeUrl) -> Self {
        Self { client: OnceLock::new(), url }
    }

    /// `path` and `query` are added to the URL's own, which may hold a key.
    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Reply, TransportError> {
        let mut url = self.url.0.clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        Self::send(self.client()?.get(url).query(query)).await
    }

    fn client(&self) -> Result<&Client, TransportError> {
        let client = self.client.get_or_init(|| {
            Client::builder().redirect(Policy::none()).user_agent(USER_AGENT).build().ok()
        });
        client.as_ref().ok_or(TransportError::Unreachable)
    }

    // reqwest's errors quote the URL, so none is kept.
    async fn send(request: RequestBuilder) -> Result<Reply, TransportError> {
        let mut response = request.send().await.map_err(|_| TransportError::Unreachable)?;
        let retry_after = response.headers().get(RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| parse_retry_after(value.to_str().ok()?));
        let mut reply = Reply { status: response.status().as_u16(), retry_after, body: Vec::new() };
        while let Some(chunk) = response.chunk().await.map_err(|_| TransportError::Unreachable)? {
            reply.body.extend_from_slice(&chunk);
            if reply.body.len() > MAX_ANSWER_BYTES {
                return Err(TransportError::Malformed);
            }
        }
        Ok(reply)
    }
}

/// HTTP allows a number of seconds, or a date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
