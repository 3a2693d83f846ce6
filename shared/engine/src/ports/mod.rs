//! What the engine needs from outside.

mod chain;
mod store;

use async_trait::async_trait;
pub use chain::{
    Call, Chain, Estimate, Gaps, Market, NoncesUsed, Outlook, Reach, Registered, Registry,
    SendOutcome, SentTx, Settlement, Turns,
};
pub use store::{Listed, Listing, Row, Store, Written};
use uuid::Uuid;

use crate::model::{Digest, Millis};
use crate::{Doorbell, Result};

/// The clock and randomness. No safety rests on the clock.
pub trait Host: Send + Sync {
    /// Since the Unix epoch.
    fn now_micros(&self) -> u64;
    fn random_id(&self) -> Uuid;

    fn random_secret(&self) -> [u8; 32] {
        Digest::of([self.random_id().into_bytes(), self.random_id().into_bytes()].as_flattened()).0
    }

    fn now(&self) -> Millis {
        self.now_micros() / 1_000
    }
}

pub struct SystemHost;

impl Host for SystemHost {
    fn now_micros(&self) -> u64 {
        std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
    }

    fn random_id(&self) -> Uuid {
        Uuid::new_v4()
    }
}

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
