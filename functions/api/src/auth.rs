//! Turns a request's bearer key into a tenant's view of the engine.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use l1w_engine::Engine;
use l1w_engine::model::{Digest, Tenant};
use l1w_runtime::{Configured, Deployment};

use crate::problem::ApiError;
use crate::service::Service;

/// How long a revoked key may still work.
const KEY_LIFETIME: Duration = Duration::from_secs(5);

type KnownKeys = BTreeMap<Digest, (Tenant, SystemTime)>;

pub struct Gateway {
    deployment: Arc<Deployment>,
    /// Valid keys only, so that strangers cannot grow it.
    known: Mutex<KnownKeys>,
}

impl Gateway {
    pub fn new(deployment: Arc<Deployment>) -> Self {
        Self { deployment, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, KnownKeys> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn tenant(&self, engine: &Engine, hash: Digest) -> Result<Option<Tenant>, ApiError> {
        let known = self.known().get(&hash).cloned();
        if let Some((tenant, _)) =
            known.filter(|(_, at)| at.elapsed().is_ok_and(|age| age < KEY_LIFETIME))
        {
            return Ok(Some(tenant));
        }
        let tenant = engine.tenants.authenticate(hash).await?;
        self.known().extend(tenant.clone().map(|tenant| (hash, (tenant, SystemTime::now()))));
        Ok(tenant)
    }

    /// `field` is where the request held the key.
    pub async fn admit(&self, secret: &str, field: &str) -> Result<Service, ApiError> {
        let configured = self.deployment.configured().await?;
        match self.tenant(&configured.engine, Digest::of(secret.trim().as_bytes())).await? {
            Some(tenant) => Ok(Service { configured, tenant }),
            None => {
                Err(ApiError::new(StatusCode::UNAUTHORIZED, "the API key is unknown or revoked")
                    .at(field))
            }
        }
    }
}

impl FromRequestParts<Arc<Gateway>> for Service {
    type Rejection = ApiError;

    async fn from_request_parts(
        request: &mut Parts,
        gateway: &Arc<Gateway>,
    ) -> Result<Self, ApiError> {
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        match header.and_then(|value| value.split_once(' ')) {
            // Debezium Server writes "Bearer:".
            Some((scheme, secret))
                if scheme.trim_end_matches(':').eq_ignore_ascii_case("bearer") =>
            {
                gateway.admit(secret, "Authorization").await
            }
            _ => {
                let detail = "the API key is missing; send the header `Authorization: Bearer KEY`";
                Err(ApiError::new(StatusCode::UNAUTHORIZED, detail).at("Authorization"))
            }
        }
    }
}

/// A caller who need not have a key. One that is sent must be valid.
pub struct Visitor {
    pub configured: Arc<Configured>,
    pub tenant: Option<Tenant>,
}

impl FromRequestParts<Arc<Gateway>> for Visitor {
    type Rejection = ApiError;

    async fn from_request_parts(
        request: &mut Parts,
        gateway: &Arc<Gateway>,
    ) -> Result<Self, ApiError> {
        if !request.headers.contains_key(AUTHORIZATION) {
            return Ok(Self { configured: gateway.deployment.configured().await?, tenant: None });
        }
        let Service { configured, tenant } = Service::from_request_parts(request, gateway).await?;
        Ok(Self { configured, tenant: Some(tenant) })
    }
}
