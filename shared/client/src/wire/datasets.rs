use std::collections::{BTreeMap, BTreeSet};

use l1w_dataset::{Hash, MAX_CHANGES};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::strict::{at_most, map_of_at_most};

/// Up to 100,000 changes, of 4 MiB in all. A key and its value are at most 16 KiB.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DatasetRequest {
    #[schema(example = "local")]
    pub network: String,
    /// Keys to add, or to give a new value. In a plain list each value is empty.
    #[serde(default, deserialize_with = "map_of_at_most::<MAX_CHANGES, _>")]
    pub put: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "at_most::<MAX_CHANGES, _, _, _>")]
    #[schema(value_type = Vec<String>)]
    pub delete: BTreeSet<String>,
    /// The `hash` of the draft or version to build on. The request fails with 409 if another version
    /// has come between. By default, the latest version.
    #[schema(value_type = Option<String>, pattern = "^[0-9a-fA-F]{64}$")]
    pub base: Option<Hash>,
    /// Whether anyone may mirror it from this API without a key. By default it stays as it is, and
    /// at first false. A draft ignores it.
    pub serve: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Dataset {
    pub name: String,
    pub network: String,
    /// The address that mirrors trust.
    pub publisher: String,
    /// It rises by one with each request that changes something.
    pub version: u64,
    /// That version's total hash.
    #[schema(value_type = String)]
    pub hash: Hash,
    /// The version that is final on chain, and that mirrors therefore see.
    pub published: u64,
    /// What holds up the publisher's lane, if anything; as a job's `reason`.
    pub reason: Option<String>,
    pub served: bool,
}

/// Changes that are stored, and belong to no version until a request names them as its `base`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Draft {
    #[schema(value_type = String)]
    pub hash: Hash,
}
