//! The contract in `infra/registry`. It is deployed through the CREATE2 proxy that most chains have,
//! so its address is the same on all, and vouches for its code.

use alloy_primitives::{Address, B256, Bytes, address, hex, keccak256};
use alloy_sol_types::{SolCall, sol};
use l1w_dataset::{Hash, Head, Name};
use l1w_rpc::{NodeError, NodeResult};
use serde_json::json;

use crate::Node;

/// What deploys it.
pub const CODE: &[u8] = &match hex::const_decode_to_array::<{ CODE_HEX.len() / 2 }>(CODE_HEX) {
    Ok(code) => code,
    Err(_) => panic!("registry.hex is not hex"),
};
const CODE_HEX: &[u8] = include_bytes!("../registry.hex").trim_ascii();
pub const PROXY: Address = address!("4e59b44847b379578588920cA78FbF26c0B4956C");
const SALT: B256 = B256::ZERO;

sol! {
    function heads(address publisher, bytes32 name) returns (uint64 version, uint64 firstBlock, bytes32 hash);
    function publish(bytes32 name, uint64 version, uint64 firstBlock, bytes32 hash);
}

pub fn address() -> Address {
    PROXY.create2_from_code(SALT, CODE)
}

/// The calldata with which the proxy deploys it.
pub fn deployment() -> Vec<u8> {
    [&SALT[..], CODE].concat()
}

/// The calldata that writes a dataset's head.
pub fn publication(name: &Name, Head { version, first_block, hash }: Head) -> Vec<u8> {
    let name = keccak256(name.as_str());
    publishCall { name, version, firstBlock: first_block, hash: hash.0.into() }.abi_encode()
}

/// None if there is no registry. `block` is a tag.
pub async fn read(
    node: &Node,
    publisher: Address,
    name: &Name,
    block: &str,
) -> NodeResult<Option<Option<Head>>> {
    let data = Bytes::from(headsCall { publisher, name: keccak256(name.as_str()) }.abi_encode());
    let answer: Bytes =
        node.call("eth_call", json!([{"to": address(), "data": data}, block])).await?;
    if answer.is_empty() {
        return Ok(None);
    }
    let headsReturn { version, firstBlock, hash } = headsCall::abi_decode_returns_validate(&answer)
        .map_err(|_| NodeError::Inconsistent("its answer from the registry is malformed".into()))?;
    Ok(Some((version > 0).then_some(Head { version, first_block: firstBlock, hash: Hash(hash.0) })))
}
