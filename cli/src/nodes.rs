//! Nodes' URLs, as a user gives them.

use anyhow::{Result, anyhow};
use l1w_rpc::NodeUrl;

pub fn node_urls(texts: &[String]) -> Result<Vec<NodeUrl>> {
    urls_of("--rpc-url", texts)
}

/// Parsed apart from the other arguments, since clap's errors quote the value.
pub fn urls_of(option: &str, texts: &[String]) -> Result<Vec<NodeUrl>> {
    texts.iter().map(|text| text.parse().map_err(|why| anyhow!("{option}: {why}"))).collect()
}
