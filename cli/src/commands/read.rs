use std::time::Duration;

use anyhow::{Result, ensure};
use l1w_engine::model::{Address, Hash};
use l1w_reader::{Extraction, Finding, ReadBatch, SenderScan};
use l1w_runtime::{Family, parse_address};

use crate::blob_sources::BlobArgs;
use crate::nodes::node_urls;
use crate::output::{Output, progress};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct ExtractArgs {
    #[arg(required = true, value_name = "TX_HASH", value_parser = parse_hash)]
    tx_hashes: Vec<Hash>,
    /// The block that holds them, for a node that cannot find them by hash
    #[arg(long, value_name = "N")]
    block: Option<u64>,
    /// A node; repeat it for failover
    #[arg(long, required = true, value_name = "URL")]
    rpc_url: Vec<String>,
    #[command(flatten)]
    blobs: BlobArgs,
}

#[derive(clap::Args)]
pub struct ScanArgs {
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    sender: Address,
    /// A node; repeat it for failover
    #[arg(long, required = true, value_name = "URL")]
    rpc_url: Vec<String>,
    /// Start with the batches that end in this block. A node without past state is read block by block
    #[arg(long, default_value_t = 0, value_name = "N")]
    from_block: u64,
    /// Go on as more blocks are finalized
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    blobs: BlobArgs,
}

fn parse_hash(text: &str) -> Result<Hash, &'static str> {
    let digits = text.trim_start_matches("0x");
    let is_hash = digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_hash.then(|| Hash(text.to_ascii_lowercase())).ok_or("a transaction's hash is 64 hex digits")
}

/// Reports what cannot be read.
fn readable(finding: Finding) -> Option<ReadBatch> {
    match finding {
        Finding::Batch(batch) => return Some(batch),
        Finding::Unreadable { tx_hash, why } => eprintln!("skipped {tx_hash}: {why}"),
        Finding::Incomplete(batch) => {
            let parts: Vec<_> = batch.origins.iter().map(|(hash, _)| hash.to_string()).collect();
            let (parts, bytes) = (parts.join(", "), batch.missing_bytes);
            eprintln!(
                "skipped {parts}: {bytes} bytes of its batch are in parts that were not found"
            );
        }
    }
    None
}

pub async fn extract(args: ExtractArgs, output: &mut Output) -> Result<()> {
    let mut skipped = 0;
    let urls = node_urls(&args.rpc_url)?;
    let is_prefixed = args.tx_hashes.iter().any(|hash| hash.0.starts_with("0x"));
    let archive =
        if is_prefixed { Family::Ethereum } else { Family::of_nodes(&urls).await }.archive(&urls);
    let sources = args.blobs.sources()?;
    let extraction = Extraction::begin(&*archive, &args.tx_hashes, args.block).await?;
    let mut extraction = extraction.with_blobs(sources.blobs());
    while let Some(finding) = extraction.next().await? {
        match readable(finding) {
            Some(batch) => output.payloads(&batch)?,
            None => skipped += 1,
        }
    }
    ensure!(skipped == 0, "{skipped} of the batches could not be read");
    Ok(())
}

/// Reads a scan to its end.
pub async fn drain(
    scan: &mut SenderScan<'_>,
    mut take: impl FnMut(ReadBatch) -> Result<()>,
) -> Result<()> {
    let blocks = scan.unread();
    let bar = progress("blocks", (blocks.end - blocks.start) as usize);
    while !scan.is_done() {
        for finding in scan.step().await? {
            bar.suspend(|| readable(finding).map_or(Ok(()), &mut take))?;
        }
        bar.set_position(scan.unread().start.saturating_sub(blocks.start));
    }
    Ok(())
}

pub async fn scan(args: ScanArgs, output: &mut Output) -> Result<()> {
    let reader = Family::of_address(&args.sender.0).archive(&node_urls(&args.rpc_url)?);
    let sources = args.blobs.sources()?;
    let finalized = reader.finalized().await?;
    let scan = SenderScan::begin(&*reader, &args.sender, args.from_block..=finalized).await?;
    let mut scan = scan.with_blobs(sources.blobs());
    let mut found_any = false;
    loop {
        let print = |batch| {
            found_any = true;
            Ok(output.payloads(&batch).and_then(|()| output.flush())?)
        };
        let read = drain(&mut scan, print).await;
        if !args.follow {
            read?;
            scan.finish().into_iter().for_each(|finding| drop(readable(finding)));
            if !found_any {
                eprintln!(
                    "No batch from {} up to block {finalized}, the last final one.",
                    args.sender
                );
            }
            return Ok(());
        }
        // A follower outlives its node's outages.
        let extended = match read.map_err(anyhow::Error::downcast::<l1w_chain::Error>) {
            Err(Err(error)) => return Err(error),
            Err(Ok(error @ l1w_chain::Error::NotOnChain(_))) => return Err(error.into()),
            Err(Ok(error)) => Err(error),
            Ok(()) => async { scan.extend_to(reader.finalized().await?).await }.await,
        };
        if let Err(error) = extended {
            eprintln!("retrying: {error}");
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}
