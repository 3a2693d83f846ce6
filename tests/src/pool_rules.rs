//! What geth's pools demand of a transaction, in geth's words.

use alloy_consensus::Transaction;

pub const MAX_TX_BYTES: usize = 128 << 10;
const MAX_BLOBS: usize = 6;
const MAX_BLOB_TXS_AN_ACCOUNT: usize = 16;

pub fn floor_gas(calldata: &[u8]) -> u64 {
    21_000 + calldata.iter().map(|byte| if *byte == 0 { 10 } else { 40 }).sum::<u64>()
}

pub fn check_alone(
    tx: &impl Transaction,
    size: usize,
    max_size: usize,
) -> Result<(), &'static str> {
    let blobs = tx.blob_versioned_hashes().map(<[_]>::len);
    if blobs.map_or(size, |_| tx.input().len()) > max_size {
        Err("oversized data")
    } else if blobs == Some(0) {
        Err("blobless blob transaction")
    } else if blobs > Some(MAX_BLOBS) {
        Err("too many blobs in transaction")
    } else if tx.gas_limit() < floor_gas(tx.input()) {
        Err("insufficient gas for floor data gas cost")
    } else if tx.priority_fee_or_price() > tx.max_fee_per_gas() {
        Err("max priority fee per gas higher than max fee per gas")
    } else {
        Ok(())
    }
}

/// `pooled` are the account's transactions in either pool, and `next_nonce` is its first that no block uses.
pub fn check_beside<T: Transaction>(
    pooled: &[&T],
    next_nonce: u64,
    tx: &T,
) -> Result<(), &'static str> {
    let is_pooled = |nonce| pooled.iter().any(|other| T::nonce(other) == nonce);
    if pooled.iter().any(|other| T::is_eip4844(other) != tx.is_eip4844()) {
        Err("address already reserved")
    } else if tx.is_eip4844() && !(next_nonce..tx.nonce()).all(is_pooled) {
        Err("nonce too high")
    } else if tx.is_eip4844() && !is_pooled(tx.nonce()) && pooled.len() >= MAX_BLOB_TXS_AN_ACCOUNT {
        Err("account limit exceeded")
    } else {
        Ok(())
    }
}

pub fn check_replacement(
    old: &impl Transaction,
    new: &impl Transaction,
) -> Result<(), &'static str> {
    let percent = if new.is_eip4844() { 200 } else { 110 };
    let raised = |old: u128, new: u128| new > old && new >= old * percent / 100;
    let blob_fees = old.max_fee_per_blob_gas().zip(new.max_fee_per_blob_gas());
    let enough = raised(old.max_fee_per_gas(), new.max_fee_per_gas())
        && raised(old.priority_fee_or_price(), new.priority_fee_or_price())
        && blob_fees.is_none_or(|(old, new)| raised(old, new));
    enough.ok_or("replacement transaction underpriced")
}
