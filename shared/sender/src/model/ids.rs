use std::fmt;
use std::time::Duration;

use l1w_chain::Address;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// Measured either way round, so that a clock which ran ahead cannot hold work back for ever.
pub fn age(now: Millis, then: Millis) -> Duration {
    Duration::from_millis(now.abs_diff(then))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BatchId(pub Uuid);

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One signing key on one chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneId {
    pub chain_id: u64,
    pub sender: Address,
}

impl fmt::Display for LaneId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.chain_id, self.sender)
    }
}
