//! The commitment and proofs without which no node takes a blob (EIP-4844, EIP-7594).

use l1w_chain::Digest;
use l1w_engine::ports::{PROOF_BYTES, ProvenBlob};
use l1w_engine::{Error, Result};
use l1w_format::blobs::BLOB_BYTES;

pub const POINT_BYTES: usize = 48;
const HASH_VERSION: u8 = 1;
/// Tables would speed up each blob a little, and take a hundred megabytes.
const NO_PRECOMPUTED_TABLES: u64 = 0;

/// Gives a blob's commitment, followed by its cell proofs.
pub type Prover = fn(&[u8]) -> Result<Vec<u8>>;

/// The first call loads the trusted setup, which takes over a second. Nothing else does.
pub fn prove(blob: &[u8]) -> Result<Vec<u8>> {
    let settings = c_kzg::ethereum_kzg_settings(NO_PRECOMPUTED_TABLES);
    let points = c_kzg::Blob::from_bytes(blob).and_then(|blob| {
        let commitment = settings.blob_to_kzg_commitment(&blob)?.to_bytes();
        let (_, proofs) = settings.compute_cells_and_kzg_proofs(&blob)?;
        let points = [commitment].into_iter().chain(proofs.iter().map(|proof| proof.to_bytes()));
        Ok(points.flat_map(c_kzg::Bytes48::into_inner).collect())
    });
    points.map_err(|error| Error::Corrupt(format!("a blob cannot be proven: {error}")))
}

pub fn with_proofs(blob: Vec<u8>, proofs: Vec<u8>) -> ProvenBlob {
    let mut versioned_hash = Digest::of(&proofs[..POINT_BYTES]);
    versioned_hash.0[0] = HASH_VERSION;
    ProvenBlob { versioned_hash, proofs, blob }
}

/// Its commitment and every proof are the point at infinity, so it needs no trusted setup.
pub fn blob_of_zeros() -> ProvenBlob {
    let mut infinity = [0; POINT_BYTES];
    infinity[0] = 0xC0;
    with_proofs(vec![0; BLOB_BYTES], infinity.repeat(PROOF_BYTES / POINT_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proofs_of_a_blob_of_zeros_are_those_that_the_library_computes() {
        let zeros = blob_of_zeros();
        assert!(prove(&zeros.blob).unwrap() == zeros.proofs);
    }
}
