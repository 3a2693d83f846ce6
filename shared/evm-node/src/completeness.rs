//! Checks a block's transactions against its header, so that none can be missing unnoticed.

use alloy_consensus::proofs::calculate_transaction_root;
use alloy_consensus::{Header, TxEnvelope};
use alloy_eips::eip2718::Encodable2718;
use alloy_primitives::{B256, keccak256};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    Complete,
    /// It has transactions of a chain's own types, as every rollup block does, or the chain builds its
    /// headers in another way than Ethereum.
    Unknown,
    Incomplete,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    hash: B256,
    transactions_root: B256,
    transactions: Vec<TxEnvelope>,
}

/// `json` is a block with its transactions in full.
pub fn check(json: &str) -> Completeness {
    let Ok(body) = serde_json::from_str::<Body>(json) else { return Completeness::Unknown };
    if calculate_transaction_root(&body.transactions) == body.transactions_root {
        return Completeness::Complete;
    }
    // A mismatch is the node's fault only if everything else hashes as it does on Ethereum.
    let header = serde_json::from_str::<Header>(json);
    let is_as_on_ethereum = header.is_ok_and(|header| header.hash_slow() == body.hash)
        && body.transactions.iter().all(|tx| keccak256(tx.encoded_2718()) == *tx.tx_hash());
    if is_as_on_ethereum { Completeness::Incomplete } else { Completeness::Unknown }
}
