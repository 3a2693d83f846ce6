//! Reads and writes datasets' heads for their publisher.

use alloy_primitives::Bytes;
use async_trait::async_trait;
use l1w_chain::Address;
use l1w_dataset::{Head, Name};
use l1w_engine::Result;
use l1w_evm_node::registry::{self, PROXY, read};
use l1w_evm_node::{from_address, to_address};
use l1w_publishing::{Registered, Registry};
use l1w_sender::Content;
use serde_json::json;

use crate::EvmChain;

#[async_trait]
impl Registry for EvmChain {
    async fn read(&self, publisher: &Address, name: &Name) -> Result<Registered> {
        let publisher = from_address(publisher)?;
        if let Some(head) =
            self.nodes.on_any(|node| read(node, publisher, name, "finalized")).await?
        {
            return Ok(Registered::Head(head));
        }
        let proxy: Bytes =
            self.nodes.on_any(|node| node.call("eth_getCode", json!([PROXY, "latest"]))).await?;
        let deploy = Content::Contract { to: to_address(PROXY), data: registry::deployment() };
        Ok(if proxy.is_empty() { Registered::Unsupported } else { Registered::Undeployed(deploy) })
    }

    async fn has_latest_head(&self, publisher: &Address, name: &Name) -> Result<bool> {
        let publisher = from_address(publisher)?;
        let heads = self.nodes.on_each(|node| read(node, publisher, name, "latest")).await;
        Ok(heads.into_iter().any(|head| head.flatten().is_some()))
    }

    fn write(&self, name: &Name, head: Head) -> Content {
        let data = registry::publication(name, head);
        Content::Contract { to: to_address(registry::address()), data }
    }
}
