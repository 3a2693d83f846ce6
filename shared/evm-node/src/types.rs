//! The parts of nodes' answers that are used. Rollups add fields and transaction types, so nothing
//! else is required of them.

use alloy_eips::eip7702::SignedAuthorization;
use alloy_primitives::{Address, B256, Bytes, U64, U128, U256};
use l1w_chain::{Call, Cost, Digest, Error, Hash, Inclusion, Result, SentTx};
use l1w_format::Place;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub fn to_hash(hash: B256) -> Hash {
    Hash(hash.to_string())
}

pub fn to_address(address: Address) -> l1w_chain::Address {
    l1w_chain::Address(address.to_checksum(None))
}

pub fn from_address(address: &l1w_chain::Address) -> Result<Address> {
    address.0.parse().map_err(|_| Error::NotAnAddress(address.clone()))
}

/// An address as a user typed it. Mixed case must carry a valid checksum.
pub fn parse_address(text: &str) -> Result<l1w_chain::Address, &'static str> {
    let address: Address = text.parse().map_err(|_| "an address is 0x and 40 hex digits")?;
    let digits = text.trim_start_matches("0x");
    let mixed = digits.contains(char::is_lowercase) && digits.contains(char::is_uppercase);
    match mixed && !address.to_checksum(None).ends_with(digits) {
        true => Err("the address fails its checksum: look for a typo"),
        false => Ok(to_address(address)),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block<Tx> {
    pub number: U64,
    pub hash: B256,
    pub parent_hash: B256,
    #[serde(default)]
    pub timestamp: U64,
    #[serde(default)]
    pub gas_limit: U256,
    pub base_fee_per_gas: Option<U128>,
    pub transactions: Vec<Tx>,
    /// Whether its header proves that no transaction is missing.
    #[serde(skip)]
    pub is_complete: bool,
}

pub type Header = Block<B256>;

impl Block<Transaction> {
    pub fn into_placed(self) -> impl Iterator<Item = (Place, Transaction)> {
        let places = (0..).map(move |position| Place { block: self.number.to(), position });
        places.zip(self.transactions)
    }

    /// Its EIP-7702 authorizations, whoever signed them.
    pub fn authorizations(&self) -> impl Iterator<Item = SignedAuthorization> {
        let lists = self.transactions.iter().filter_map(|tx| tx.authorization_list.as_ref());
        lists.flatten().filter_map(|json| SignedAuthorization::deserialize(json).ok())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub hash: B256,
    pub from: Address,
    pub to: Option<Address>,
    #[serde(default)]
    pub nonce: U64,
    #[serde(default)]
    pub value: U256,
    #[serde(default)]
    pub input: Bytes,
    pub blob_versioned_hashes: Option<Vec<B256>>,
    pub block_number: Option<U64>,
    pub transaction_index: Option<U64>,
    /// Parsed only when needed, so that an odd one cannot make a block unreadable.
    pub authorization_list: Option<Vec<serde_json::Value>>,
}

impl Transaction {
    pub fn into_sent(self, place: Place) -> SentTx {
        let (value, data) = (self.value.saturating_to(), self.input.0);
        let call = self.to.map(|to| Call { to: to_address(to), value, data });
        let blobs = self.blob_versioned_hashes.into_iter().flatten().map(|hash| Digest(hash.0));
        SentTx {
            hash: to_hash(self.hash),
            nonce: self.nonce.to(),
            place,
            call,
            blobs: blobs.collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub transaction_hash: B256,
    pub transaction_index: U64,
    pub block_number: U64,
    pub block_hash: B256,
    pub gas_used: U64,
    pub effective_gas_price: U128,
    pub status: Option<U64>,
    /// An OP Stack chain reports another measure under this name, and gives it no price.
    pub blob_gas_used: Option<U64>,
    pub blob_gas_price: Option<U128>,
    /// What an OP Stack chain charges beside gas.
    pub l1_fee: Option<U128>,
    pub operator_fee_scalar: Option<U128>,
    pub operator_fee_constant: Option<U128>,
    /// Present since the Jovian fork, which changed the unit of the operator's scalar.
    pub da_footprint_gas_scalar: Option<IgnoredAny>,
}

impl Receipt {
    fn operator_fee(&self) -> U128 {
        let scalar = self.operator_fee_scalar.unwrap_or_default();
        let scaled = scalar.saturating_mul(U128::from(self.gas_used));
        let for_gas = match self.da_footprint_gas_scalar {
            Some(_) => scaled.saturating_mul(U128::from(100)),
            None => scaled / U128::from(1_000_000),
        };
        for_gas.saturating_add(self.operator_fee_constant.unwrap_or_default())
    }
}

impl From<Receipt> for Inclusion {
    fn from(receipt: Receipt) -> Self {
        let for_gas = receipt.effective_gas_price.saturating_mul(U128::from(receipt.gas_used));
        let fee = for_gas.saturating_add(receipt.l1_fee.unwrap_or_default());
        let fee = fee.saturating_add(receipt.operator_fee());
        let has_blobs = receipt.da_footprint_gas_scalar.is_none();
        let blobs = receipt.blob_gas_used.zip(receipt.blob_gas_price).filter(|_| has_blobs);
        let (blob_gas, blob_price) = blobs.unwrap_or_default();
        let fee = fee.saturating_add(blob_price.saturating_mul(U128::from(blob_gas)));
        Self {
            tx_hash: to_hash(receipt.transaction_hash),
            block: receipt.block_number.to(),
            block_hash: to_hash(receipt.block_hash),
            position: receipt.transaction_index.to(),
            cost: Cost { gas: receipt.gas_used.to(), blob_gas: blob_gas.to(), fee: fee.to() },
            succeeded: receipt.status.is_some_and(|status| !status.is_zero()),
            carrier: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollups_l1_fee_and_operator_fee_count_towards_the_cost() {
        let mut receipt = serde_json::json!({
            "transactionHash": B256::ZERO, "transactionIndex": "0x1", "blockNumber": "0x2", "blockHash": B256::ZERO,
            "gasUsed": "0x5208", "effectiveGasPrice": "0xa", "status": "0x1", "l1Fee": "0x7", "l1BlobBaseFee": "0x1",
        });
        let mut fee_with = |field: &str, value: &str| {
            receipt[field] = value.into();
            Inclusion::from(Receipt::deserialize(&receipt).unwrap()).cost.fee
        };
        assert_eq!(fee_with("l1Fee", "0x7"), 210_007);
        assert_eq!(fee_with("operatorFeeConstant", "0x3"), 210_010);
        assert_eq!(fee_with("operatorFeeScalar", "0x3e8"), 210_010 + 21);
        assert_eq!(fee_with("blobGasUsed", "0x20000"), 210_010 + 21);
        assert_eq!(fee_with("blobGasPrice", "0x2"), 210_010 + 21 + 262_144);
        assert_eq!(fee_with("daFootprintGasScalar", "0x190"), 210_010 + 2_100_000_000);
    }
}
