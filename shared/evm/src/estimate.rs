//! What a transaction will need, and what a rollup charges beside gas.

use alloy_primitives::{Address, Bytes, U64, U256, address};
use alloy_sol_types::{SolCall, sol};
use l1w_chain::{Call, Wei};
use l1w_evm_node::Node;
use l1w_rpc::{NodeError, NodeResult};
use l1w_sender::Estimate;
use serde::Deserialize;
use serde_json::json;

use crate::send_errors::as_outcome;

const GAS_PRICE_ORACLE: Address = address!("420000000000000000000000000000000000000F");
/// More than a signed transaction holds beside its calldata.
const ENVELOPE_BYTES: usize = 160;

sol! {
    function getL1FeeUpperBound(uint256 unsignedTxSize) returns (uint256);
}

/// How a chain charges for posting its transactions to Ethereum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum L1Fee {
    #[default]
    None,
    /// Beside gas.
    OpStack,
    /// As gas, whose amount therefore moves with Ethereum's prices.
    Arbitrum,
}

/// None if the node answers that it will not run the call, for whatever reason.
pub async fn estimate(
    node: &Node,
    l1_fee: L1Fee,
    sender: Address,
    call: &Call,
) -> NodeResult<Option<Estimate>> {
    let data = Bytes::from(call.data.clone());
    let request =
        json!([{"from": sender, "to": call.to, "value": U256::from(call.value), "data": data}]);
    let (gas, surcharge) =
        futures::join!(node.call::<U64>("eth_estimateGas", request), surcharge(node, l1_fee, call));
    let Ok(gas) = as_outcome(gas)?.map(|gas| gas.to::<u64>()) else { return Ok(None) };
    let margin = if l1_fee == L1Fee::Arbitrum { gas / 4 } else { 0 };
    // Not every node's estimate covers the floor.
    let gas = gas.saturating_add(margin).max(l1w_format::gas_floor(&call.data));
    Ok(Some(Estimate { surcharge: surcharge?, ..Estimate::of_gas(gas) }))
}

async fn surcharge(node: &Node, l1_fee: L1Fee, call: &Call) -> NodeResult<Wei> {
    if l1_fee != L1Fee::OpStack {
        return Ok(0);
    }
    let size = U256::from(call.data.len() + ENVELOPE_BYTES);
    let data = Bytes::from(getL1FeeUpperBoundCall { unsignedTxSize: size }.abi_encode());
    let params = json!([{"to": GAS_PRICE_ORACLE, "data": data}, "latest"]);
    let answer: Bytes = node.call("eth_call", params).await?;
    let bound = getL1FeeUpperBoundCall::abi_decode_returns(&answer).map_err(|_| {
        NodeError::Inconsistent("its answer from the fee oracle is malformed".into())
    })?;
    // No field of the transaction caps this fee, so leave room for Ethereum's to double.
    Ok(bound.saturating_to::<Wei>().saturating_mul(2))
}
