//! The contract in `infra/registry`. It is deployed through the CREATE2 proxy that most chains have,
//! so its address is the same on all, and vouches for its code.

use alloy_primitives::{Address, B256, Bytes, U256, address, hex, keccak256};
use async_trait::async_trait;
use l1w_dataset::{Hash, Head, Name};
use l1w_engine::Result;
use l1w_engine::model::{self, Cargo};
use l1w_engine::ports::{Registered, Registry};
use l1w_rpc::{NodeError, NodeResult};
use serde_json::json;

use crate::EvmChain;
use crate::node::Node;
use crate::types::{from_address, to_address};

/// What deploys it.
pub const REGISTRY_CODE: &[u8] =
    &match hex::const_decode_to_array::<{ CODE_HEX.len() / 2 }>(CODE_HEX) {
        Ok(code) => code,
        Err(_) => panic!("registry.hex is not hex"),
    };
const CODE_HEX: &[u8] = include_bytes!("../registry.hex").trim_ascii();
const PROXY: Address = address!("4e59b44847b379578588920cA78FbF26c0B4956C");
const SALT: B256 = B256::ZERO;

pub fn registry_address() -> Address {
    PROXY.create2_from_code(SALT, REGISTRY_CODE)
}

fn calldata(function: &str, arguments: &[B256]) -> Vec<u8> {
    [&keccak256(function)[..4], &arguments.iter().flat_map(|word| word.0).collect::<Vec<_>>()]
        .concat()
}

/// None if there is no registry. `block` is a tag.
pub async fn read(
    node: &Node,
    publisher: Address,
    name: &Name,
    block: &str,
) -> NodeResult<Option<Option<Head>>> {
    let data =
        calldata("heads(address,bytes32)", &[publisher.into_word(), keccak256(name.as_str())]);
    let call = json!([{"to": registry_address(), "data": Bytes::from(data)}, block]);
    let answer: Bytes = node.call("eth_call", call).await?;
    let number = |word: &[u8; 32]| U256::from_be_bytes(*word).saturating_to();
    match answer.as_chunks() {
        ([], []) => Ok(None),
        ([version, first_block, hash], []) => {
            let head = Head {
                version: number(version),
                first_block: number(first_block),
                hash: Hash(*hash),
            };
            Ok(Some((head.version > 0).then_some(head)))
        }
        _ => Err(NodeError::Inconsistent("its answer from the registry is malformed".into())),
    }
}

#[async_trait]
impl Registry for EvmChain {
    async fn read(&self, publisher: &model::Address, name: &Name) -> Result<Registered> {
        let publisher = from_address(publisher)?;
        if let Some(head) =
            self.nodes.on_any(|node| read(node, publisher, name, "finalized")).await?
        {
            return Ok(Registered::Head(head));
        }
        let proxy: Bytes =
            self.nodes.on_any(|node| node.call("eth_getCode", json!([PROXY, "latest"]))).await?;
        let deploy =
            Cargo::Contract { to: to_address(PROXY), data: [&SALT[..], REGISTRY_CODE].concat() };
        Ok(if proxy.is_empty() { Registered::Unsupported } else { Registered::Undeployed(deploy) })
    }

    async fn has_latest_head(&self, publisher: &model::Address, name: &Name) -> Result<bool> {
        let publisher = from_address(publisher)?;
        let heads = self.nodes.on_each(|node| read(node, publisher, name, "latest")).await;
        Ok(heads.into_iter().any(|head| head.flatten().is_some()))
    }

    fn write(&self, name: &Name, head: Head) -> Cargo {
        let [version, first_block] =
            [head.version, head.first_block].map(|number| U256::from(number).into());
        let arguments = [keccak256(name.as_str()), version, first_block, head.hash.0.into()];
        let data = calldata("publish(bytes32,uint64,uint64,bytes32)", &arguments);
        Cargo::Contract { to: to_address(registry_address()), data }
    }
}
