use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use indicatif::HumanCount;
use l1w_client::Client;
use l1w_client::wire::{Job, Mode};
use l1w_engine::model::{Address, Digest};
use l1w_evm_node::{BlobCopy, EvmArchive};
use l1w_format::Kind;
use l1w_reader::{Archive, BlobSource, Blobs, SenderScan};
use serde_json::json;

use super::{embed, read};
use crate::dev::{DevInfo, Options, Stack};
use crate::input;
use crate::nodes::node_urls;
use crate::output::Output;
use crate::signals::interruption;

#[derive(clap::Args)]
pub struct Args {
    /// One payload a line; by default, made-up invoices
    file: Option<PathBuf>,
}

pub async fn run(args: Args, output: &mut Output) -> Result<()> {
    let payloads = match &args.file {
        Some(file) => input::read_lines(file)?,
        None => crate::sample::invoices(),
    };
    ensure!(!payloads.is_empty(), "the file has no lines to publish");
    let interrupted = interruption()?;
    let dir = tempfile::tempdir()?;
    let mut stack = Stack::start(&Options::throw_away(dir.path())).await?;
    let info = stack.info.clone();
    let outcome = tokio::select! {
        outcome = round_trip(&info, &payloads, output) => outcome,
        error = stack.failure() => Err(error),
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    stack.stop().await;
    outcome
}

/// Where its fee stops falling, blob gas costs a sixteenth as much as gas (EIP-7918).
const BLOB_GAS_A_GAS: u64 = 16;

/// Each mode, who can read its payloads, and for how long.
const MODES: [(Mode, &str, &str); 3] = [
    (Mode::Embed, "anyone", "as long as the chain"),
    (Mode::Blob, "anyone", "18 days from nodes, then from a copy"),
    (Mode::Anchor, "nobody", "you keep the data"),
];

async fn round_trip(info: &DevInfo, payloads: &[Bytes], output: &mut Output) -> Result<()> {
    let started = Instant::now();
    let client = Client::new(info.api_url.parse()?, info.api_key.clone())?;
    let digests = Vec::from_iter(payloads.iter().map(|it| Bytes::from(Digest::of(it).0.to_vec())));
    let mut jobs = Vec::new();
    for (mode, ..) in MODES {
        let sent = if mode == Mode::Anchor { &digests } else { payloads };
        let (mut of_mode, _) = embed::publish(&client, "local", mode, "", sent).await?;
        embed::await_confirmed(&client, &mut of_mode).await?;
        jobs.push(of_mode);
    }
    compare_with_chain(info, &jobs, payloads).await?;

    let count = payloads.len() as u64;
    let gas_of = |jobs: &[Job]| {
        let costs = || jobs.iter().filter_map(|job| job.cost.as_ref());
        costs().map(|cost| cost.gas).sum::<u64>()
            + costs().map(|cost| cost.blob_gas).sum::<u64>() / BLOB_GAS_A_GAS
    };
    let transactions =
        HashSet::<_>::from_iter(jobs[0].iter().flat_map(|job| job.tx_hashes.iter().flatten()))
            .len();
    let unbatched: u64 =
        payloads.iter().map(|payload| l1w_format::DataPrice::PRAGUE.gas(payload)).sum();
    let (gas, seconds) = (gas_of(&jobs[0]), started.elapsed().as_secs_f64());
    let mut summary = json!({
        "payloads": count, "transactions": transactions, "gas": gas, "gas_per_payload": gas / count,
        "gas_unbatched": unbatched, "seconds": seconds,
    });
    let mut text = format!(
        "{} payloads CONFIRMED in each mode and read back byte for byte, in {seconds:.1} s\n\n\
         mode     gas each   saved   who can read it   for how long\n",
        HumanCount(count),
    );
    for ((mode, readers, lifetime), jobs) in MODES.into_iter().zip(&jobs) {
        let (name, gas) = (mode.name(), gas_of(jobs));
        summary["modes"][name] = json!({"gas": gas, "gas_per_payload": gas / count});
        let (each, saved) =
            (HumanCount(gas / count).to_string(), 100.0 * (1.0 - gas as f64 / unbatched as f64));
        text += &format!("{name:<8} {each:>8}  {saved:>5.1}%   {readers:<17} {lifetime}\n");
    }
    text += &format!(
        "\nOne transaction each takes {} gas a payload. Blob gas counts as a sixteenth of a gas, its lowest price.",
        HumanCount(unbatched / count),
    );
    Ok(output.result(&summary, text)?)
}

/// Finds each payload where its job says, and nothing else but anchors' roots. `jobs` are by mode.
async fn compare_with_chain(info: &DevInfo, jobs: &[Vec<Job>], payloads: &[Bytes]) -> Result<()> {
    let reader = EvmArchive::new(&node_urls(&info.rpc_urls)?);
    let sender = Address(info.senders.first().context("the stack has no lane")?.clone());
    let api = node_urls(std::slice::from_ref(&info.api_url))?.into_iter();
    let copies = Vec::from_iter(api.map(|url| Box::new(BlobCopy::new(url)) as Box<dyn BlobSource>));
    let scan = SenderScan::begin(&reader, &sender, 0..=reader.finalized().await?).await?;
    let mut scan = scan.with_blobs(Blobs::From(&copies));
    let mut on_chain = HashMap::new();
    read::drain(&mut scan, |batch| {
        for (index, entry) in
            batch.entries.into_iter().enumerate().filter(|(_, it)| it.kind != Kind::AnchorRoot)
        {
            on_chain.insert(
                (batch.tx_hashes.first().map(ToString::to_string), Some(index)),
                entry.data,
            );
        }
        Ok(())
    })
    .await?;
    let published = jobs.iter().flat_map(|jobs| jobs.iter().zip(payloads));
    for (job, payload) in published.filter(|(job, _)| job.mode != Mode::Anchor) {
        if on_chain.remove(&(job.tx_hash.clone(), job.index)).as_ref() != Some(payload) {
            bail!("job {} is not on chain as it was submitted", job.id);
        }
    }
    ensure!(on_chain.is_empty(), "the chain holds {} payloads too many", on_chain.len());
    Ok(())
}
