use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Subcommand;
use indicatif::ProgressBar;
use l1w_engine::model::Address;
use l1w_engine::{Engine, Error, Network, Recovery};
use l1w_runtime::{Configured, Family, parse_address};
use serde_json::json;

use crate::blob_sources::{BlobArgs, ForRecovery};
use crate::output::Output;

const LONGEST_PAUSE: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Which {
    #[arg(value_name = "ADDRESS", value_parser = parse_address)]
    sender: Address,
    /// Needed if the key serves several networks
    #[arg(long)]
    network: Option<String>,
}

#[derive(Subcommand)]
pub enum LaneCommand {
    /// Give the lane no new jobs
    Drain(Which),
    /// Undo `drain` or `retire`
    Resume(Which),
    /// Drain the lane, and wait until it may be removed from the settings
    Retire(Which),
    /// Send the funds of a drained or paused lane elsewhere, on its own nonce
    Withdraw {
        #[command(flatten)]
        lane: Which,
        #[arg(long, value_name = "ADDRESS")]
        to: String,
        /// Such as 0.5eth or 0.01btc; by default, all but the fee
        #[arg(long)]
        amount: Option<String>,
    },
    /// On Bitcoin, search for coins that the key had before the lane began
    Rescan(Which),
    /// After a restore, or a second stack on one key: match jobs against the chain, and resume
    Recover {
        /// By default, every network that needs it
        #[arg(long)]
        network: Option<String>,
        #[command(flatten)]
        blobs: BlobArgs,
    },
}

fn networks<'a>(engine: &'a Engine, name: Option<&str>) -> Result<Vec<&'a Network>> {
    Ok(match name {
        Some(name) => vec![engine.known_network(name)?],
        None => engine.networks().iter().collect(),
    })
}

impl Which {
    async fn network<'a>(&self, engine: &'a Engine) -> Result<&'a Network> {
        let mut serving = Vec::new();
        for network in networks(engine, self.network.as_deref())? {
            let serves = network.lane_ids().await?.iter().any(|id| id.sender == self.sender);
            serving.extend(serves.then_some(network));
        }
        match serving[..] {
            [network] => Ok(network),
            [] => bail!("no lane has the address {}; see `l1w doctor`", self.sender),
            _ => bail!("{} serves several networks; name one with --network", self.sender),
        }
    }
}

/// Repeats `step` once a block until it has an answer. Every step is safe to interrupt.
async fn each_block<T>(
    network: &Network,
    mut step: impl AsyncFnMut(&ProgressBar) -> l1w_engine::Result<Option<T>>,
) -> Result<T> {
    let spinner = ProgressBar::new_spinner().with_message("waiting for finality");
    loop {
        match step(&spinner).await {
            Ok(Some(answer)) => {
                spinner.finish_and_clear();
                return Ok(answer);
            }
            // The running stack is at work on the same records.
            Ok(None) | Err(Error::Overtaken) => spinner.tick(),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(network.block_time.min(LONGEST_PAUSE)).await;
    }
}

pub async fn run(stack: &Configured, command: LaneCommand, output: &mut Output) -> Result<()> {
    let engine = &*stack.engine;
    match command {
        LaneCommand::Drain(lane) => {
            engine.set_draining(lane.network(engine).await?, &lane.sender, true).await?;
            eprintln!("Draining. The lane gets no new jobs, and finishes those it has.");
        }
        LaneCommand::Resume(lane) => {
            engine.set_draining(lane.network(engine).await?, &lane.sender, false).await?;
            eprintln!("Resumed.");
        }
        LaneCommand::Retire(lane) => {
            let network = lane.network(engine).await?;
            each_block(network, async |_| {
                Ok(engine.retire(network, &lane.sender).await?.then_some(()))
            })
            .await?;
            eprintln!("Retired. Withdraw its funds, then remove it from the settings.");
        }
        LaneCommand::Withdraw { lane, to, amount } => {
            withdraw(engine, &lane, &to, amount.as_deref(), output).await?
        }
        LaneCommand::Rescan(lane) => {
            let network = lane.network(engine).await?;
            let family = Family::of(network.chain_id);
            ensure!(family != Family::Ethereum, "only a Bitcoin lane has coins to search for");
            let found =
                each_block(network, async |_| engine.rescan(network, &lane.sender).await.map(Some))
                    .await?;
            let text = format!("found {} more", family.format_amount(found));
            output.result(&json!({"found": found.to_string()}), text)?
        }
        LaneCommand::Recover { network, blobs } => {
            let sources = blobs.sources()?;
            for network in networks(engine, network.as_deref())? {
                let settings = stack.settings.networks.iter().filter(|it| it.name == network.name);
                let urls = Vec::from_iter(settings.flat_map(|it| it.rpc_urls.iter().cloned()));
                let archive = Family::of(network.chain_id).archive(&urls);
                recover(engine, network, &ForRecovery(&*archive, &sources), output).await?;
            }
        }
    }
    Ok(())
}

async fn withdraw(
    engine: &Engine,
    lane: &Which,
    to: &str,
    amount: Option<&str>,
    output: &mut Output,
) -> Result<()> {
    let network = lane.network(engine).await?;
    let family = Family::of(network.chain_id);
    let to = &family.parse_address(to).map_err(|why| anyhow!("--to: {why}"))?;
    let amount = amount
        .map(|text| family.parse_amount(text))
        .transpose()
        .map_err(|why| anyhow!("--amount: {why}"))?;
    let withdrawal =
        each_block(network, async |_| engine.withdraw(network, &lane.sender, to, amount).await)
            .await?;
    eprintln!(
        "Sending {}. The stack finishes this even if you stop waiting.",
        family.format_amount(withdrawal.value)
    );
    let is_final = async |_: &ProgressBar| {
        Ok(engine.batch(withdrawal.batch).await?.filter(|batch| batch.is_final()))
    };
    let batch = each_block(network, is_final).await?;
    let mined = batch.parts().first().and_then(|part| part.finalized());
    let mined = mined.context(
        "another transaction took the nonce, or nodes refused this one, and nothing was sent",
    )?;
    ensure!(mined.succeeded, "the recipient refused the funds in {}", mined.tx_hash);
    Ok(output.result(
        &json!({"tx_hash": mined.tx_hash, "value": withdrawal.value.to_string()}),
        &mined.tx_hash,
    )?)
}

async fn recover(
    engine: &Engine,
    network: &Network,
    blobs: &ForRecovery<'_>,
    output: &mut Output,
) -> Result<()> {
    let step = async |spinner: &ProgressBar| {
        Ok(match engine.recover_with(network, Some(blobs)).await? {
            Recovery::NotNeeded => Some(None),
            Recovery::Done { matched } => Some(Some(matched)),
            Recovery::Waiting(reason) => {
                spinner.set_message(reason.name());
                None
            }
        })
    };
    let matched = each_block(network, step).await?;
    let text = match matched {
        Some(matched) => format!("{}: resumed; {matched} jobs were already on chain", network.name),
        None => format!("{}: nothing to recover", network.name),
    };
    Ok(output.result(&json!({"network": network.name, "matched": matched}), text)?)
}
