//! Builds and signs EIP-1559 transactions, and EIP-4844 ones where they have blobs.

use alloy_consensus::{
    EthereumTypedTransaction, SignableTransaction, TxEip1559, TxEip4844, TxEip4844WithSidecar,
};
use alloy_eips::eip2718::Encodable2718;
use alloy_eips::eip7594::BlobTransactionSidecarEip7594 as Sidecar;
use alloy_primitives::{Address, B256, FixedBytes, Signature, U256};
use l1w_chain::{Call, Digest};
use l1w_engine::ports::{ProvenBlob, Signer};
use l1w_engine::{Error, Result};
use l1w_evm_node::{from_address, to_hash};
use l1w_sender::{Envelope, Signature as Signed};

use crate::kzg::{POINT_BYTES, blob_of_zeros};

pub type Unsigned = EthereumTypedTransaction<TxEip4844>;

pub fn build(chain_id: u64, envelope: Envelope, call: &Call, blobs: &[Digest]) -> Result<Unsigned> {
    let Envelope { nonce, gas_limit, fees, .. } = envelope;
    let (max_fee_per_gas, max_priority_fee_per_gas) = (fees.max_fee, fees.tip);
    let (to, value, input) =
        (from_address(&call.to)?, U256::from(call.value), call.data.clone().into());
    let access_list = Default::default();
    Ok(match envelope.blobs {
        None => Unsigned::Eip1559(TxEip1559 {
            chain_id,
            nonce,
            gas_limit,
            max_fee_per_gas,
            max_priority_fee_per_gas,
            to: to.into(),
            value,
            input,
            access_list,
        }),
        Some(offer) => {
            let filler = blobs.is_empty().then(|| blob_of_zeros().versioned_hash);
            Unsigned::Eip4844(TxEip4844 {
                chain_id,
                nonce,
                gas_limit,
                max_fee_per_gas,
                max_priority_fee_per_gas,
                to,
                value,
                input,
                access_list,
                blob_versioned_hashes: blobs
                    .iter()
                    .chain(&filler)
                    .map(|hash| B256::new(hash.0))
                    .collect(),
                max_fee_per_blob_gas: offer.max_fee,
            })
        }
    })
}

/// A signer gives neither a low `s` nor a parity, so both are worked out here.
pub async fn sign(transaction: Unsigned, signer: &dyn Signer, sender: Address) -> Result<Signed> {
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
    let hash = to_hash(transaction.tx_hash(&signature));
    Ok(Signed { hash, signature: signature.as_bytes().into() })
}

/// The bytes to broadcast, which must be the very transaction that was stored.
pub fn encode(transaction: Unsigned, signed: &Signed, blobs: &[ProvenBlob]) -> Result<Vec<u8>> {
    let signature = Signature::from_raw(&signed.signature).ok();
    let signature = signature.filter(|it| to_hash(transaction.tx_hash(it)) == signed.hash);
    let encoded = signature.and_then(|signature| match transaction {
        Unsigned::Eip4844(tx) => {
            let sidecar =
                if blobs.is_empty() { sidecar(&[blob_of_zeros()]) } else { sidecar(blobs) }?;
            let tx = TxEip4844WithSidecar::from_tx_and_sidecar(tx, sidecar);
            Some(tx.into_signed(signature).encoded_2718())
        }
        plain => Some(plain.into_envelope(signature).encoded_2718()),
    });
    encoded.ok_or_else(|| Error::Corrupt(format!("transaction {} cannot be rebuilt", signed.hash)))
}

fn sidecar(blobs: &[ProvenBlob]) -> Option<Sidecar> {
    let mut sidecar = Sidecar::default();
    for ProvenBlob { blob, proofs, .. } in blobs {
        let mut points = proofs.as_chunks::<POINT_BYTES>().0.iter().map(FixedBytes::from);
        sidecar.blobs.push(blob[..].try_into().ok()?);
        sidecar.commitments.push(points.next()?);
        sidecar.cell_proofs.extend(points);
    }
    Some(sidecar)
}
