//! Builds and signs EIP-1559 transactions.

use alloy_consensus::{SignableTransaction, TxEip1559};
use alloy_eips::eip2718::Encodable2718;
use alloy_primitives::{Address, Signature, U256};
use l1w_chain::Call;
use l1w_engine::ports::Signer;
use l1w_engine::{Error, Result};
use l1w_evm_node::{from_address, to_hash};
use l1w_sender::{Envelope, Signature as Signed};

pub fn build(chain_id: u64, envelope: Envelope, call: &Call) -> Result<TxEip1559> {
    Ok(TxEip1559 {
        chain_id,
        nonce: envelope.nonce,
        gas_limit: envelope.gas_limit,
        max_fee_per_gas: envelope.fees.max_fee,
        max_priority_fee_per_gas: envelope.fees.tip,
        to: from_address(&call.to)?.into(),
        value: U256::from(call.value),
        input: call.data.clone().into(),
        access_list: Default::default(),
    })
}

/// A signer gives neither a low `s` nor a parity, so both are worked out here.
pub async fn sign(transaction: TxEip1559, signer: &dyn Signer, sender: Address) -> Result<Signed> {
    let digest = transaction.signature_hash();
    let der = signer.sign(digest.0).await?;
    let signature = k256::ecdsa::Signature::from_der(&der)
        .map_err(|_| Error::Signer("the signature is not in DER form".into()))?;
    let signature = signature.normalize_s().unwrap_or(signature);
    let signature = [false, true]
        .map(|parity| Signature::from_signature_and_parity(signature, parity))
        .into_iter()
        .find(|signature| signature.recover_address_from_prehash(&digest).ok() == Some(sender))
        .ok_or_else(|| Error::Signer(format!("the signature is not by {sender}")))?;
    let hash = to_hash(*transaction.into_signed(signature).hash());
    Ok(Signed { hash, signature: signature.as_bytes().into() })
}

/// The bytes to broadcast, which must be the very transaction that was stored.
pub fn encode(transaction: TxEip1559, signed: &Signed) -> Result<Vec<u8>> {
    let signature = Signature::from_raw(&signed.signature).ok();
    signature
        .map(|signature| transaction.into_signed(signature))
        .filter(|transaction| to_hash(*transaction.hash()) == signed.hash)
        .map(|transaction| transaction.encoded_2718())
        .ok_or_else(|| Error::Corrupt(format!("transaction {} cannot be rebuilt", signed.hash)))
}
