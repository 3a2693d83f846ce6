use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use indicatif::HumanCount;
use l1w_client::Client;
use l1w_client::wire::{BulkItem, Job, JobStatus, Mode, Quote};
use l1w_engine::limits::MAX_REQUEST_ITEMS;
use l1w_engine::model::Digest;
use l1w_runtime::Family;

use crate::output::{Output, progress, roughly};
use crate::{input, service};

/// Half the API's limit, so that base64 and the keys fit in what Lambda passes on.
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  l1w embed report.pdf --wait
  l1w embed invoices.jsonl --lines --network sepolia
  l1w embed contract.pdf --anchor --wait
  l1w embed invoices.jsonl --lines --blob
  echo hello | l1w embed - --lines")]
pub struct Args {
    /// `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Publish each non-empty line, without its line end
    #[arg(long)]
    lines: bool,
    /// Needed if the service has several, and none is `local`
    #[arg(long)]
    network: Option<String>,
    /// Put only a salted hash on chain. The data is hashed here and sent nowhere, so it may be of any size
    #[arg(long)]
    anchor: bool,
    /// Put the bytes in a blob if that is cheaper. Nodes keep a blob for only 18 days
    #[arg(long, conflicts_with = "anchor")]
    blob: bool,
    /// Wait until every job is CONFIRMED
    #[arg(long)]
    wait: bool,
    /// Print what all of it would cost now, and publish nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// A rerun publishes only what is new; under another prefix, everything again
    #[arg(long, default_value = "", hide_default_value = true)]
    key_prefix: String,
}

pub async fn run(args: Args, output: &mut Output) -> Result<()> {
    // Of anchors, their digests.
    let mut payloads = input::Payloads::default();
    for file in &args.files {
        match (args.lines, args.anchor) {
            (true, false) => input::for_each_line(file, |line| payloads.push(line)),
            (true, true) => input::for_each_line(file, |line| payloads.push(&Digest::of(line).0)),
            (false, false) => payloads.push(&input::read_whole(file)?),
            (false, true) => payloads.push(&input::digest(file)?.0),
        }?;
    }
    let payloads = payloads.all;
    let mode = match (args.anchor, args.blob) {
        (true, _) => Mode::Anchor,
        (false, true) => Mode::Blob,
        (false, false) => Mode::Embed,
    };
    let client = service::connect()?;
    let network = network_or_default(&client, args.network).await?;
    if args.dry_run {
        return quote(&client, &network, mode, &payloads, output).await;
    }
    let (mut jobs, created) = publish(&client, &network, mode, &args.key_prefix, &payloads).await?;
    eprintln!("{created} new, {} already submitted", jobs.len() - created);
    if args.wait {
        await_confirmed(&client, &mut jobs).await?;
    }
    Ok(jobs.iter().try_for_each(|job| output.job(job))?)
}

pub async fn network_or_default(client: &Client, named: Option<String>) -> Result<String> {
    if let Some(name) = named {
        return Ok(name);
    }
    let mut names: Vec<_> =
        client.networks().await?.into_iter().map(|network| network.name).collect();
    match names.len() {
        1 => Ok(names.remove(0)),
        _ if names.iter().any(|name| name == "local") => Ok("local".into()),
        _ => bail!("name a network with --network: {}", names.join(", ")),
    }
}

async fn quote(
    client: &Client,
    network: &str,
    mode: Mode,
    payloads: &[Bytes],
    output: &mut Output,
) -> Result<()> {
    let bar = progress("pricing", payloads.len());
    let (mut gas, mut blob_gas, mut fee, mut gas_unbatched) = (0, 0, 0, 0);
    for run in requests(payloads) {
        let quote = client
            .quote(
                network,
                mode,
                run.iter().map(|payload| item_of(mode, "quote".into(), payload)).collect(),
            )
            .await?;
        (gas, blob_gas) = (gas + quote.gas, blob_gas + quote.blob_gas);
        fee += quote.fee.parse::<u128>()?;
        gas_unbatched += quote.gas_unbatched;
        bar.inc(run.len() as u64);
    }
    drop(bar);
    let [batched, unbatched] = [gas, gas_unbatched].map(HumanCount);
    let networks = client.networks().await?;
    let listed = networks.iter().find(|listed| listed.name.eq_ignore_ascii_case(network));
    let family = Family::of(listed.map_or(0, |listed| listed.chain_id));
    let (unit, price) = (family.gas_unit(), family.format_amount(roughly(fee)));
    let blobs = if blob_gas > 0 {
        format!(" and {} blob gas", HumanCount(blob_gas))
    } else {
        String::new()
    };
    let text = format!(
        "{batched} {unit}{blobs}, about {price}; {unbatched} {unit} at one transaction each"
    );
    Ok(output.result(&Quote { gas, blob_gas, fee: fee.to_string(), gas_unbatched }, text)?)
}

fn item_of(mode: Mode, key: String, payload: &[u8]) -> BulkItem {
    match mode {
        Mode::Embed | Mode::Blob => BulkItem::new(key, payload),
        Mode::Anchor => BulkItem::of_digest(key, payload),
    }
}

/// Cuts payloads into runs that each fit one request.
pub fn requests(mut payloads: &[Bytes]) -> impl Iterator<Item = &[Bytes]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = payloads.iter().take(MAX_REQUEST_ITEMS).take_while(|payload| {
            bytes += payload.len();
            bytes <= service::REQUEST_BYTES
        });
        payloads.split_off(..fitting.count()).filter(|run| !run.is_empty())
    })
}

/// Returns the jobs, and how many of them are new.
pub async fn publish(
    client: &Client,
    network: &str,
    mode: Mode,
    key_prefix: &str,
    payloads: &[Bytes],
) -> Result<(Vec<Job>, usize)> {
    let network = network.to_ascii_lowercase();
    let mut repeats: HashMap<[u8; 32], usize> = HashMap::new();
    let mut item = |payload: &Bytes| {
        let digest = Digest::of(payload);
        let repeat = repeats.entry(digest.0).and_modify(|count| *count += 1).or_default();
        item_of(mode, format!("{key_prefix}{network}/{}/{digest}/{repeat}", mode.name()), payload)
    };
    let bar = progress("submitting", payloads.len());
    let (mut jobs, mut created) = (Vec::new(), 0);
    for run in requests(payloads) {
        let answer = client.submit(&network, mode, run.iter().map(&mut item).collect()).await?;
        created += answer.created;
        jobs.extend(answer.jobs);
        bar.set_position(jobs.len() as u64);
    }
    Ok((jobs, created))
}

/// Updates `jobs` until all are CONFIRMED. Jobs finish roughly in order, so it asks about the
/// first unfinished ones only.
pub async fn await_confirmed(client: &Client, jobs: &mut [Job]) -> Result<()> {
    let bar = progress("confirming", jobs.len());
    for chunk in jobs.chunks_mut(MAX_REQUEST_ITEMS) {
        loop {
            let ids: Vec<_> = chunk.iter().map(|job| job.id).collect();
            for (job, now) in chunk.iter_mut().zip(client.status(&ids).await?) {
                let Some(now) = now else { bail!("job {} was cancelled", job.id) };
                *job = now;
            }
            let Some(waiting) = chunk.iter().find(|job| job.status != JobStatus::Confirmed) else {
                break;
            };
            bar.set_message(waiting.reason.clone().unwrap_or_default());
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        bar.inc(chunk.len() as u64);
    }
    Ok(())
}
