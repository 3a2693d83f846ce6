//! One node's view of a lane.

use alloy_primitives::{Address, U64, U256};
use l1w_chain::{Wei, mean_block_time};
use l1w_evm_node::Node;
use l1w_rpc::{NodeError, NodeResult, optional};
use l1w_sender::{ChainView, Glance, Market};
use serde::Deserialize;
use serde_json::json;

/// The blocks whose tips stand in for a node's own suggestion.
const TIP_BLOCKS: u64 = 10;

fn lacks(what: &str) -> NodeError {
    NodeError::Inconsistent(format!("it cannot name {what}"))
}

pub async fn view(node: &Node, sender: Address) -> NodeResult<ChainView> {
    let suggested_tip =
        async { optional(node.call::<U256>("eth_maxPriorityFeePerGas", json!([])).await) };
    let (latest, finalized, pending_nonce, suggested_tip) = futures::try_join!(
        node.latest(),
        node.finalized_header(),
        node.nonce(sender, "pending"),
        suggested_tip
    )?;
    let finalized = finalized.ok_or_else(|| lacks("the finalized block"))?;
    let base_fee = latest.base_fee_per_gas.ok_or_else(|| lacks("a base fee (EIP-1559)"))?.to();
    // At that very block, so that whatever used a nonce can be found at or below it.
    let (mined_nonce, balance) =
        futures::try_join!(node.nonce(sender, latest.number), node.balance(sender, latest.number))?;
    let tip = match suggested_tip {
        Some(tip) => tip.saturating_to(),
        None => going_tip(node, base_fee).await?,
    };
    let block_time = mean_block_time(
        latest.number.saturating_sub(finalized.number).to(),
        latest.timestamp.saturating_sub(finalized.timestamp).to(),
    );
    let block_gas = Some(latest.gas_limit.saturating_to()).filter(|gas| *gas > 0);
    Ok(ChainView {
        head: latest.number.to(),
        finalized: finalized.number.min(latest.number).to(),
        block_time: block_time.unwrap_or_default(),
        head_time: latest.timestamp.to::<u64>().checked_mul(1_000),
        mined_nonce,
        pending_nonce,
        balance,
        base_fee,
        tip,
        market: Market { block_gas: block_gas.unwrap_or(u64::MAX), ..Market::default() },
        ..ChainView::default()
    })
}

/// For a node that suggests no tip: what recent blocks took, or else what its gas price adds to the base fee.
async fn going_tip(node: &Node, base_fee: Wei) -> NodeResult<Wei> {
    #[derive(Deserialize)]
    struct FeeHistory {
        reward: Option<Vec<Vec<U256>>>,
    }
    let params = json!([U64::from(TIP_BLOCKS), "latest", [50]]);
    let history = optional(node.call::<Option<FeeHistory>>("eth_feeHistory", params).await)?;
    let tips = history.flatten().and_then(|history| history.reward).into_iter().flatten().flatten();
    // An empty block reports zero.
    let mut tips: Vec<_> = tips.filter(|tip| !tip.is_zero()).collect();
    tips.sort();
    if let Some(median) = tips.get(tips.len() / 2) {
        return Ok(median.saturating_to());
    }
    let price = optional(node.call::<U256>("eth_gasPrice", json!([])).await)?;
    Ok(price.unwrap_or_default().saturating_to::<Wei>().saturating_sub(base_fee))
}

/// For the next block. None if the node names none.
pub async fn blob_fee(node: &Node) -> NodeResult<Option<Wei>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct FeeHistory {
        base_fee_per_blob_gas: Option<Vec<U256>>,
    }
    let mut fee =
        optional(node.call::<Option<U256>>("eth_blobBaseFee", json!([])).await)?.flatten();
    if fee.is_none() {
        let history =
            node.call::<Option<FeeHistory>>("eth_feeHistory", json!([U64::ONE, "latest", []]));
        fee = optional(history.await)?.flatten().and_then(|it| it.base_fee_per_blob_gas?.pop());
    }
    // Where there are blobs, it is at least 1.
    Ok(fee.filter(|fee| !fee.is_zero()).map(|fee| fee.saturating_to()))
}

pub async fn glance(node: &Node, sender: Address) -> NodeResult<Glance> {
    let (position, finalized) = futures::try_join!(node.nonce(sender, "latest"), node.finalized())?;
    Ok(Glance { position, finalized: finalized.ok_or_else(|| lacks("the finalized block"))? })
}
