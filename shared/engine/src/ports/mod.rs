//! What the engine needs from outside.

mod chain;
mod store;

use async_trait::async_trait;
pub use chain::{Chain, HistoryCursor, PROOF_BYTES, ProvenBlob};
pub use l1w_chain::Reach;
pub use l1w_records::{Host, SystemHost};
pub use store::{Insert, Store};

use crate::{Doorbell, Result};

#[async_trait]
pub trait Queue: Send + Sync {
    /// Says of each doorbell whether the queue took it.
    async fn send(&self, doorbells: &[Doorbell]) -> Vec<bool>;
}

/// A secp256k1 key.
#[async_trait]
pub trait Signer: Send + Sync {
    /// In SEC1 form.
    async fn public_key(&self) -> Result<Vec<u8>>;

    /// An ECDSA signature in DER form. It may have a high `s`, and may differ each time.
    async fn sign(&self, digest: [u8; 32]) -> Result<Vec<u8>>;
}
