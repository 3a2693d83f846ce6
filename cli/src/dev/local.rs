//! The networks `local` and `regtest`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use l1w_aws::{DynamoStore, SdkConfig};
use l1w_engine::Caps;
use l1w_engine::model::NetworkRecord;
use l1w_records::{Records, SystemHost};
use l1w_rpc::NodeUrl;
use l1w_runtime::{Deployment, Family, LaneKey, NetworkSettings, Settings};
use uuid::Uuid;

use super::folder::secret;
use super::template::tables;
use crate::input;

pub const NAME: &str = "local";
pub const BLOCK_TIME: Duration = Duration::from_secs(1);
pub const DEVELOPMENT_CHAIN: u64 = 31_337;
pub const REGTEST_CHAIN: u64 = l1w_bitcoin::chain_id(l1w_bitcoin::Network::Regtest);
/// The first account that anvil and Hardhat fund. It is public knowledge.
const DEVELOPMENT_KEY: &str = "ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80";
const DEVELOPMENT_CAPS: Caps = Caps { fee_cap: 10u128.pow(14), daily_budget: 10u128.pow(24) };

/// The local tables, with the network `local` on `urls` and whatever `config` adds.
pub async fn deployment(
    dir: &Path,
    dynamodb: SdkConfig,
    urls: Vec<NodeUrl>,
    bitcoin_urls: Vec<NodeUrl>,
    config: Option<&Path>,
) -> Result<Deployment> {
    let mut networks = vec![network(urls, dir, DynamoStore::new(&dynamodb, tables())).await?];
    if !bitcoin_urls.is_empty() {
        networks.push(NetworkSettings::new(
            "regtest",
            REGTEST_CHAIN,
            bitcoin_urls,
            vec![own_key(dir, "regtest.key")?],
        ));
    }
    let config = config.map(input::read_text).transpose()?.unwrap_or_default();
    let settings = Settings { networks, ..Settings::default() }.extended_by(&config)?;
    // The user's own AWS account is touched only if a lane asks for KMS.
    let uses_kms = settings
        .networks
        .iter()
        .flat_map(|network| &network.lanes)
        .any(|lane| matches!(lane, LaneKey::KmsKey(_)));
    let kms = if uses_kms { l1w_aws::loader().load().await } else { dynamodb.clone() };
    Ok(Deployment::fixed(dynamodb, tables(), kms, settings))
}

fn own_key(dir: &Path, file: &str) -> Result<LaneKey> {
    let key = secret(&dir.join(file), || {
        format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
    })?;
    Ok(LaneKey::PrivateKey(key.try_into().map_err(|why| anyhow!("{file}: {why}"))?))
}

/// A node that is down may come up later, but one that answers must be of regtest.
pub async fn check_regtest(urls: &[NodeUrl]) -> Result<()> {
    for check in Family::Bitcoin(None).check(urls).await {
        match check.answer {
            Ok((REGTEST_CHAIN, _)) => {}
            Ok(_) => {
                bail!("{} is not on regtest; add other Bitcoin networks with --config", check.name)
            }
            Err(why) => tracing::warn!(node = check.name, why, "the Bitcoin node does not answer"),
        }
    }
    Ok(())
}

async fn network(urls: Vec<NodeUrl>, dir: &Path, store: DynamoStore) -> Result<NetworkSettings> {
    let chain_id = chain_id(&urls, store).await?;
    let key = match chain_id {
        DEVELOPMENT_CHAIN => LaneKey::PrivateKey(
            DEVELOPMENT_KEY.to_owned().try_into().map_err(|why| anyhow!("{why}"))?,
        ),
        _ => own_key(dir, "lane.key")?,
    };
    let network = NetworkSettings::new(NAME, chain_id, urls, vec![key]);
    // Any other chain may cost real money, and keeps the usual caps.
    Ok(match chain_id {
        DEVELOPMENT_CHAIN => {
            NetworkSettings { caps: DEVELOPMENT_CAPS, block_time: BLOCK_TIME, ..network }
        }
        _ => network,
    })
}

/// Where the nodes disagree: the chain that the tables were made for, else the harmless one.
async fn chain_id(urls: &[NodeUrl], store: DynamoStore) -> Result<u64> {
    let records = Records { store: Arc::new(store), host: Arc::new(SystemHost) };
    let pinned = records.get::<NetworkRecord>(&NetworkRecord::key_of(NAME)).await?;
    let pinned = pinned.map(|record| record.chain_id);
    let checks = l1w_evm_node::Nodes::to_read(urls).check().await;
    let named = checks.iter().filter_map(|check| Some(check.answer.as_ref().ok()?.0));
    let best = named.min_by_key(|id| (Some(*id) != pinned, *id != DEVELOPMENT_CHAIN));
    best.or(pinned).map_or_else(
        || {
            let problems = checks.iter().filter_map(|check| {
                Some(format!("{}: {}", check.name, check.answer.as_ref().err()?))
            });
            bail!("no node answers: {}", problems.collect::<Vec<_>>().join("; "))
        },
        Ok,
    )
}
