//! API keys. Only their hashes are stored, and with none stored nobody gets in.

use l1w_chain::Digest;
use l1w_records::{Listing, Millis, Record, Result};
use serde::{Deserialize, Serialize};

use crate::{Tenant, Tenants};

const KEY_LIST: &str = "keys";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiKey {
    pub hash: Digest,
    pub tenant: Tenant,
    pub created_at: Millis,
    pub revoked: bool,
}

impl ApiKey {
    fn key_of(hash: Digest) -> String {
        format!("key#{hash}")
    }

    /// Names the key to operators without giving it away.
    pub fn id(&self) -> String {
        hex::encode(&self.hash.0[..6])
    }
}

impl Record for ApiKey {
    fn key(&self) -> String {
        Self::key_of(self.hash)
    }

    fn listing(&self) -> Option<Listing> {
        Some(Listing { list: KEY_LIST.into(), order: self.created_at, summary: self.id() })
    }
}

impl Tenants {
    pub fn new_api_secret(&self) -> String {
        format!(
            "l1w_{}{}",
            self.records.host.random_id().simple(),
            self.records.host.random_id().simple()
        )
    }

    pub async fn add_api_key(&self, tenant: Tenant, secret: &str) -> Result<ApiKey> {
        let hash = Digest::of(secret.as_bytes());
        let key = ApiKey { hash, tenant, created_at: self.records.host.now(), revoked: false };
        Ok(self.records.get_or_create(key).await?.value)
    }

    /// The tenant of the key with this hash, unless it is unknown or revoked.
    pub async fn authenticate(&self, hash: Digest) -> Result<Option<Tenant>> {
        let key = self.records.get::<ApiKey>(&ApiKey::key_of(hash)).await?;
        Ok(key.filter(|key| !key.revoked).map(|key| key.value.tenant))
    }

    pub async fn api_keys(&self) -> Result<Vec<ApiKey>> {
        let listed = self.records.list_all(KEY_LIST).await?;
        let keys: Vec<_> = listed.into_iter().map(|listed| listed.key).collect();
        let keys = self.records.get_all::<ApiKey>(&keys).await?;
        Ok(keys.into_iter().flatten().map(|key| key.value).collect())
    }

    pub async fn revoke_api_key(&self, key: &ApiKey) -> Result<()> {
        self.records.update(&key.key(), |key: &mut ApiKey| key.revoked = true).await.map(drop)
    }
}
