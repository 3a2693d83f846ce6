//! Keeps each EIP-4844 blob with its proofs, to send it again and to serve it once nodes have dropped it.

use bytes::Bytes;
use l1w_format::blobs::BLOB_BYTES;
use l1w_sender::Blobs;
use uuid::Uuid;

use crate::model::{BatchId, Digest, keys};
use crate::ports::{PROOF_BYTES, ProvenBlob};
use crate::{Engine, Error, Result};

impl ProvenBlob {
    /// The blob without its closing zeros, and a signpost by which readers find it.
    pub(crate) fn to_stored(&self, batch: BatchId) -> [(String, Bytes); 2] {
        let used = self.blob.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let stored = [&self.proofs, &self.blob[..used]].concat();
        [
            (keys::blob(batch, self.versioned_hash), stored.into()),
            (keys::batch_of_blob(self.versioned_hash), batch.0.as_bytes().to_vec().into()),
        ]
    }

    fn from_stored(versioned_hash: Digest, stored: &[u8]) -> Option<Self> {
        let (proofs, used) = stored.split_at_checked(PROOF_BYTES)?;
        let mut blob = used.to_vec();
        blob.resize(BLOB_BYTES, 0);
        Some(Self { versioned_hash, proofs: proofs.into(), blob })
    }
}

impl Engine {
    pub(crate) async fn proven_blobs(&self, batch: BatchId, of: &Blobs) -> Result<Vec<ProvenBlob>> {
        let keys = Vec::from_iter(of.hashes.iter().map(|hash| keys::blob(batch, *hash)));
        let stored = self.store.blobs(&keys).await?;
        let read =
            |(hash, stored): (&Digest, Option<Bytes>)| ProvenBlob::from_stored(*hash, &stored?);
        let blobs: Option<_> = of.hashes.iter().zip(stored).map(read).collect();
        blobs.ok_or_else(|| Error::Corrupt(format!("batch {batch} lacks a blob")))
    }

    /// All 128 KiB of a blob that a lane has made, unless retention has taken it.
    pub async fn blob(&self, versioned_hash: Digest) -> Result<Option<Vec<u8>>> {
        let read = async |key| Result::<_>::Ok(self.store.blobs(&[key]).await?.pop().flatten());
        let signpost = read(keys::batch_of_blob(versioned_hash)).await?;
        let Some(batch) = signpost.and_then(|id| Uuid::from_slice(&id).ok()) else {
            return Ok(None);
        };
        let stored = read(keys::blob(BatchId(batch), versioned_hash)).await?;
        Ok(stored.and_then(|stored| Some(ProvenBlob::from_stored(versioned_hash, &stored)?.blob)))
    }
}
