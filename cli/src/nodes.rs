//! Nodes' URLs, as a user gives them.

use anyhow::{Result, anyhow};
use l1w_rpc::NodeUrl;

/// Parsed apart from the other arguments, since clap's errors quote the value.
pub fn node_urls(texts: &[String]) -> Result<Vec<NodeUrl>> {
    texts.iter().map(|text| text.parse().map_err(|why| anyhow!("--rpc-url: {why}"))).collect()
}
