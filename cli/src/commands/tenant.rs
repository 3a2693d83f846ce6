use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use clap::Subcommand;
use l1w_engine::model::Tenant;
use l1w_engine::{Engine, Mode};
use l1w_tenants::{Limits, Webhook};
use serde_json::json;
use url::Url;

use crate::output::Output;

#[derive(Subcommand)]
pub enum TenantCommand {
    /// Show a tenant's limits, after changing those given
    Limits {
        tenant: Tenant,
        #[arg(long, value_name = "N")]
        requests_per_minute: Option<u64>,
        /// Such as 50MB
        #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
        bytes_per_day: Option<u64>,
        /// Refuse every other mode: embed or anchor, or both with a comma between. A dataset counts as embed
        #[arg(long, value_name = "MODES", value_delimiter = ',')]
        modes: Option<Vec<Mode>>,
        /// Lift the limits that are not given
        #[arg(long)]
        reset: bool,
    },
    /// Show where a tenant is told of its CONFIRMED jobs, and the secret that signs that
    Webhook {
        tenant: Tenant,
        /// Deliver here from now on. The secret stays as it is
        #[arg(long)]
        url: Option<String>,
        /// Replace the secret
        #[arg(long)]
        new_secret: bool,
        /// Stop, and drop what is undelivered
        #[arg(long, conflicts_with_all = ["url", "new_secret"])]
        off: bool,
    },
}

pub async fn run(engine: &Engine, command: TenantCommand, output: &mut Output) -> Result<()> {
    let (TenantCommand::Limits { tenant, .. } | TenantCommand::Webhook { tenant, .. }) = &command;
    // Not an error: a tenant that only captures needs no key.
    if engine.tenants.api_keys().await?.iter().all(|key| key.tenant != *tenant) {
        eprintln!("No API key belongs to a tenant named {tenant}; see `l1w key list`.");
    }
    match command {
        TenantCommand::Limits { tenant, requests_per_minute, bytes_per_day, modes, reset } => {
            let modes = modes.map(FromIterator::from_iter);
            let given = Limits { requests_per_minute, bytes_per_day, modes };
            limits(engine, &tenant, given, reset, output).await
        }
        TenantCommand::Webhook { tenant, off: true, .. } => {
            engine.tenants.set_webhook(&tenant, None).await?;
            eprintln!("Tenant {tenant} has no webhook now.");
            Ok(())
        }
        TenantCommand::Webhook { tenant, url, new_secret, .. } => {
            webhook(engine, &tenant, url, new_secret, output).await
        }
    }
}

async fn limits(
    engine: &Engine,
    tenant: &Tenant,
    given: Limits,
    reset: bool,
    output: &mut Output,
) -> Result<()> {
    let before = engine.tenants.limits(tenant).await?;
    let kept = if reset { Limits::default() } else { before.clone() };
    let limits = Limits {
        requests_per_minute: given.requests_per_minute.or(kept.requests_per_minute),
        bytes_per_day: given.bytes_per_day.or(kept.bytes_per_day),
        modes: given.modes.or(kept.modes),
    };
    if limits != before {
        engine.tenants.set_limits(tenant, limits.clone()).await?;
    }
    let show = |limit: Option<u64>| limit.map_or("unlimited".into(), |limit| limit.to_string());
    let mut text = format!(
        "{} requests a minute, {} bytes a day",
        show(limits.requests_per_minute),
        show(limits.bytes_per_day)
    );
    if let Some(modes) = &limits.modes {
        text += &format!(
            ", only {}",
            Vec::from_iter(modes.iter().map(|mode| mode.name())).join(" or ")
        );
    }
    Ok(output.result(&limits, text)?)
}

async fn webhook(
    engine: &Engine,
    tenant: &Tenant,
    url: Option<String>,
    new_secret: bool,
    output: &mut Output,
) -> Result<()> {
    let old = engine.tenants.webhooks([tenant].into()).await?.remove(tenant);
    let is_changed = new_secret || url.is_some();
    let url = url
        .or(old.as_ref().map(|old| old.url.clone()))
        .context("the tenant has no webhook; set one with --url")?;
    let parsed = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // Any part but the host may hold a secret.
    let origin = parsed
        .context("--url must start with http:// or https:// and name a host")?
        .origin()
        .ascii_serialization();
    let webhook = match old.filter(|_| !new_secret) {
        Some(old) => Webhook { url, ..old },
        None => engine.tenants.new_webhook(url),
    };
    let secret = format!("whsec_{}", BASE64_STANDARD.encode(webhook.secret));
    if is_changed {
        engine.tenants.set_webhook(tenant, Some(webhook)).await?;
    }
    eprintln!("The jobs of tenant {tenant} are reported to {origin}, signed with this secret:");
    Ok(output.result(&json!({"tenant": tenant, "origin": origin, "secret": secret}), &secret)?)
}
