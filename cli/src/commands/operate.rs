//! Commands that act on a stack's tables directly, with the operator's own AWS credentials.

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use jiff::Timestamp;
use l1w_engine::model::Tenant;
use l1w_engine::{Caps, Engine};
use l1w_runtime::Family;
use l1w_tenants::ApiKey;
use serde_json::json;

use crate::output::Output;

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make an API key and print it, once
    Create {
        /// Keys of one tenant see the same jobs
        #[arg(long, default_value = "default")]
        tenant: Tenant,
    },
    List,
    /// Within five seconds the key stops working
    Revoke {
        /// As `l1w key list` shows it
        id: String,
    },
}

#[derive(Subcommand)]
pub enum NetworkCommand {
    /// Sign no new batch; jobs are still accepted, and what is signed is finished
    Pause {
        network: String,
    },
    Resume {
        network: String,
    },
    /// Show what each lane may spend, after changing what is given
    Caps {
        network: String,
        /// The most for one unit of gas, such as 30gwei or 20sat/vB
        #[arg(long, value_name = "AMOUNT")]
        fee_cap: Option<String>,
        /// The most in one UTC day, such as 0.5eth or 0.01btc
        #[arg(long, value_name = "AMOUNT")]
        daily_budget: Option<String>,
        /// Go back to the settings
        #[arg(long, conflicts_with_all = ["fee_cap", "daily_budget"])]
        reset: bool,
    },
}

pub async fn key(engine: &Engine, command: KeyCommand, output: &mut Output) -> Result<()> {
    match command {
        KeyCommand::Create { tenant } => {
            let secret = engine.tenants.new_api_secret();
            let key = engine.tenants.add_api_key(tenant, &secret).await?;
            eprintln!(
                "Key {} of tenant {}. Only its hash is stored, so copy it now.",
                key.id(),
                key.tenant
            );
            output
                .result(&json!({"id": key.id(), "tenant": key.tenant, "key": secret}), &secret)?;
        }
        KeyCommand::List => {
            for key in engine.tenants.api_keys().await? {
                let (id, ApiKey { tenant, revoked, .. }) = (key.id(), &key);
                let created = Timestamp::from_second((key.created_at / 1_000) as i64)?;
                let text =
                    format!("{id} {tenant} {created}{}", if *revoked { " revoked" } else { "" });
                output.result(
                    &json!({"id": id, "tenant": tenant, "created_at": created, "revoked": revoked}),
                    text,
                )?;
            }
        }
        KeyCommand::Revoke { id } => {
            let key = engine.tenants.api_keys().await?.into_iter().find(|key| key.id() == id);
            engine
                .tenants
                .revoke_api_key(&key.context("no key has this id; see `l1w key list`")?)
                .await?;
            eprintln!("Revoked. Within five seconds the key stops working.");
        }
    }
    Ok(())
}

pub async fn network(engine: &Engine, command: NetworkCommand, output: &mut Output) -> Result<()> {
    match command {
        NetworkCommand::Pause { network } => {
            engine.set_paused(engine.known_network(&network)?, true).await?;
            eprintln!("Paused. Jobs are still accepted, and what is signed is finished.");
        }
        NetworkCommand::Resume { network } => {
            engine.set_paused(engine.known_network(&network)?, false).await?;
            eprintln!("Resumed.");
        }
        NetworkCommand::Caps { network, fee_cap, daily_budget, reset } => {
            let network = engine.known_network(&network)?;
            let family = Family::of(network.chain_id);
            let fee_cap = fee_cap
                .map(|text| family.parse_price(&text))
                .transpose()
                .map_err(|why| anyhow!("--fee-cap: {why}"))?;
            let daily_budget = daily_budget
                .map(|text| family.parse_amount(&text))
                .transpose()
                .map_err(|why| anyhow!("--daily-budget: {why}"))?;
            if reset || fee_cap.or(daily_budget).is_some() {
                let old = engine.caps(network).await?;
                let caps = Caps {
                    fee_cap: fee_cap.unwrap_or(old.fee_cap),
                    daily_budget: daily_budget.unwrap_or(old.daily_budget),
                };
                engine.set_caps(network, (!reset).then_some(caps)).await?;
            }
            let Caps { fee_cap, daily_budget } = engine.caps(network).await?;
            let text = format!(
                "fee cap {}, daily budget {} a lane",
                family.format_price(fee_cap),
                family.format_amount(daily_budget)
            );
            output.result(
                &json!({"fee_cap": fee_cap.to_string(), "daily_budget": daily_budget.to_string()}),
                text,
            )?;
        }
    }
    Ok(())
}
