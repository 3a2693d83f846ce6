//! Hands an attempt to one node, and reads its answer. Error codes are shared between causes, so an
//! answer is only a hint.

use bitcoin::Transaction;
use bitcoin::consensus::encode::serialize_hex;
use l1w_rpc::{BLOCK_TIMEOUT, NodeError, NodeResult, TransportError, optional};
use l1w_sender::SendOutcome;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::node::Node;
use crate::spend::Commit;

/// A parent is unknown, a rival has spent an input, or this very transaction is mined and spent.
const INPUTS_MISSING: i64 = -25;
const REJECTED: i64 = -26;
const ALREADY_MINED: i64 = -27;
/// Turns off the node's own limit on the rate: the lane's cap has been applied.
const ANY_RATE: u64 = 0;

const TOO_CHEAP: [&str; 5] = [
    "fee not met",
    "insufficient fee",
    "mempool full",
    "replacement-failed",
    "txn-mempool-conflict",
];
const NOT_STANDARD: [&str; 5] =
    ["tx-size", "datacarrier", "scriptpubkey", "witness-nonstandard", "too-large-cluster"];

async fn send_one(node: &Node, tx: &Transaction) -> NodeResult<SendOutcome> {
    let params = json!([serialize_hex(tx), ANY_RATE]);
    Ok(match node.call_within::<IgnoredAny>(BLOCK_TIMEOUT, "sendrawtransaction", params).await {
        Ok(_) => SendOutcome::Taken,
        Err(NodeError::Transport(TransportError::TooLarge)) => SendOutcome::TooLarge,
        Err(NodeError::Refused { code, message, .. }) => {
            let says = |causes: &[&str]| causes.iter().any(|cause| message.contains(cause));
            match code {
                INPUTS_MISSING | ALREADY_MINED => SendOutcome::NonceUsed,
                REJECTED if says(&TOO_CHEAP) => SendOutcome::Underpriced,
                REJECTED if says(&NOT_STANDARD) => SendOutcome::TooLarge,
                _ => SendOutcome::Unknown,
            }
        }
        Err(error) => return Err(error),
    })
}

pub async fn send(
    node: &Node,
    tx: &Transaction,
    commit: Option<&Commit>,
) -> NodeResult<SendOutcome> {
    let outcome = send_one(node, tx).await?;
    let Some(commit) = commit.filter(|_| outcome == SendOutcome::NonceUsed) else {
        return Ok(outcome);
    };
    if tx.input.iter().all(|input| input.previous_output != commit.change()) {
        // It was to displace the commit, which has landed: another attempt must follow that.
        let has_landed = node.is_unspent(commit.change(), true).await?;
        return Ok(if has_landed { SendOutcome::Underpriced } else { outcome });
    }
    // A commit whose reveal the node would refuse would strand its scripts' coins.
    if is_not_standard(node, [&commit.tx, tx]).await? {
        return Ok(SendOutcome::TooLarge);
    }
    match send_one(node, &commit.tx).await? {
        SendOutcome::Taken => send_one(node, tx).await,
        SendOutcome::Underpriced => send_together(node, [&commit.tx, tx]).await,
        outcome => Ok(outcome),
    }
}

/// A commit's fee is fixed, so once pools ask for more, the reveal pays for both.
async fn send_together(node: &Node, pair: [&Transaction; 2]) -> NodeResult<SendOutcome> {
    #[derive(Deserialize)]
    struct Answer {
        package_msg: String,
    }
    let params = json!([pair.map(serialize_hex), ANY_RATE]);
    let answer =
        optional(node.call_within::<Answer>(BLOCK_TIMEOUT, "submitpackage", params).await)?;
    let is_taken = answer.is_some_and(|answer| answer.package_msg == "success");
    Ok(if is_taken { SendOutcome::Taken } else { SendOutcome::Underpriced })
}

async fn is_not_standard(node: &Node, pair: [&Transaction; 2]) -> NodeResult<bool> {
    #[derive(Deserialize)]
    struct Verdict {
        #[serde(default, rename = "reject-reason")]
        reason: String,
    }
    let params = json!([pair.map(serialize_hex), ANY_RATE]);
    let verdicts = optional(
        node.call_within::<Vec<Verdict>>(BLOCK_TIMEOUT, "testmempoolaccept", params).await,
    )?;
    Ok(verdicts
        .iter()
        .flatten()
        .any(|verdict| NOT_STANDARD.iter().any(|cause| verdict.reason.contains(cause))))
}
