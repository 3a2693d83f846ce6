use l1w_chain::Digest;
use uuid::Uuid;

use crate::Millis;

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
