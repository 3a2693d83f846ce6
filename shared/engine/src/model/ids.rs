use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use uuid::Uuid;

use crate::limits::SHARDS;

/// An amount of the chain's smallest unit.
pub type Wei = u128;
/// Milliseconds since the Unix epoch.
pub type Millis = u64;

macro_rules! displayed_newtype {
    ($(#[$meta:meta])* $name:ident($visibility:vis $inner:ty)) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name($visibility $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

displayed_newtype!(#[derive(Copy)] JobId(pub Uuid));
displayed_newtype!(#[derive(Copy)] BatchId(pub Uuid));
displayed_newtype!(
    /// An account, as its chain writes it.
    Address(pub String)
);
displayed_newtype!(
    /// The hash of a transaction or block, as its chain writes it.
    Hash(pub String)
);

/// Whoever chose a request's idempotency keys, such as one of a tenant's databases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(pub u64);

impl Source {
    pub fn named(name: &str) -> Self {
        let [a, b, c, d, e, f, g, h, ..] = Digest::of(name.as_bytes()).0;
        Self(u64::from_be_bytes([a, b, c, d, e, f, g, h]))
    }
}

/// The owner of jobs and API keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Tenant(String);

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<String> for Tenant {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

impl JobId {
    const NAMESPACE: Uuid = Uuid::from_u128(0x6c31_7772_6974_4572_8a6f_6273_2f76_3100);

    pub fn from_key(tenant: &Tenant, key: &str) -> Self {
        // A tenant's name has no slash, so no two pairs give the same text.
        Self(Uuid::new_v5(&Self::NAMESPACE, format!("{tenant}/{key}").as_bytes()))
    }

    /// For a job that the service makes. A tenant's name is never empty, so no key gives the same.
    pub(crate) fn of_own(key: &str) -> Self {
        Self(Uuid::new_v5(&Self::NAMESPACE, format!("/{key}").as_bytes()))
    }

    /// For a key that another source of the same tenant has used first.
    pub(crate) fn of_source(self, source: Source) -> Self {
        Self::of_own(&format!("source/{}/{self}", source.0))
    }

    pub fn shard(self) -> usize {
        usize::from(self.0.as_bytes()[15]) % SHARDS
    }
}

impl Default for Tenant {
    fn default() -> Self {
        Self("default".into())
    }
}

impl std::str::FromStr for Tenant {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let allowed = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || b"-_.".contains(&c);
        if (1..=64).contains(&name.len()) && name.bytes().all(allowed) {
            Ok(Self(name.into()))
        } else {
            Err("a tenant's name is 1 to 64 of a-z, 0-9, '-', '_' and '.'")
        }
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

/// A SHA-256 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
