use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Subcommand;
use l1w_client::Client;
use l1w_dataset::{Name, Row};
use l1w_engine::model::Address;
use l1w_evm_node::{EvmArchive, parse_address};
use l1w_mirror::{Check, Error, Method, Mirror, Publication, Synced};
use serde_json::json;

use crate::nodes::node_urls;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Copy {
    /// The SQLite file; its table `entries` has the columns `key` and `value`
    #[arg(long, value_name = "FILE")]
    db: PathBuf,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  l1w mirror sync blocked --db blocked.sqlite --publisher 0xf39F... --rpc-url $NODE --from $API
  l1w mirror sync blocked --db blocked.sqlite --publisher 0xf39F... --rpc-url $NODE --every 30s")]
pub struct Sync {
    name: Name,
    #[command(flatten)]
    copy: Copy,
    /// The one address that is trusted
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    publisher: Address,
    /// A node; repeat it for failover
    #[arg(long, required = true, value_name = "URL")]
    rpc_url: Vec<String>,
    /// The publisher's API, or a cache of it. It is not trusted. By default, the chain alone
    #[arg(long, value_name = "URL")]
    from: Option<String>,
    /// Sync again at this interval, through outages, until stopped
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    every: Option<Duration>,
    /// Look for damage in every page of the copy, not in a sample
    #[arg(long)]
    check: bool,
}

#[derive(Subcommand)]
pub enum MirrorCommand {
    /// Bring a local copy up to the finalized version
    Sync(Sync),
    /// Print a key's value; exit with 1 if the key is absent, and with 2 on any failure
    Get {
        key: String,
        #[command(flatten)]
        copy: Copy,
    },
    /// Print each key, and after a tab its value if it has one
    Export(Copy),
}

/// Not a failure of the command, so it has an exit code of its own.
#[derive(Debug, thiserror::Error)]
#[error("the key is not in the dataset")]
pub struct Absent;

impl Copy {
    fn naming<T>(&self, outcome: Result<T, Error>) -> Result<T> {
        outcome.with_context(|| self.db.display().to_string())
    }
}

pub async fn run(command: MirrorCommand, output: &mut Output) -> Result<()> {
    match command {
        MirrorCommand::Sync(args) => sync(args, output).await,
        MirrorCommand::Get { key, copy } => {
            let mut mirror = copy.naming(Mirror::open(&copy.db))?;
            let value = copy.naming(mirror.get(&key))?.ok_or(Absent)?;
            Ok(output.result(&json!({"key": key, "value": value}), output.harmless(value))?)
        }
        MirrorCommand::Export(copy) => {
            let mut mirror = copy.naming(Mirror::open(&copy.db))?;
            copy.naming(mirror.version())?;
            mirror.for_each(|Row { key, value }| {
                let line = if value.is_empty() { key.clone() } else { format!("{key}\t{value}") };
                ensure!(
                    output.is_json() || !line.contains(['\n', '\r']),
                    "an entry holds a line break; use --json"
                );
                Ok(output.result(&Pair { key: &key, value: &value }, output.harmless(&line))?)
            })
        }
    }
}

#[derive(serde::Serialize)]
struct Pair<'a> {
    key: &'a str,
    value: &'a str,
}

async fn sync(args: Sync, output: &mut Output) -> Result<()> {
    let chain = EvmArchive::new(&node_urls(&args.rpc_url)?);
    let server =
        args.from.map(|url| url.parse().map_err(|_| anyhow!("--from is not a URL"))).transpose()?;
    let server = server.map(Client::anonymous).transpose()?;
    let publication = Publication { name: args.name, publisher: args.publisher };
    let check = if args.check { Check::Everything } else { Check::Sample };
    let mut mirror = args.copy.naming(Mirror::create(&args.copy.db))?;
    let Some(interval) = args.every else {
        return report(mirror.sync(&publication, &chain, server.as_ref(), check).await?, output);
    };
    ensure!(interval >= Duration::from_millis(100), "--every is at least 100ms");
    let mut last = None;
    loop {
        match mirror.sync(&publication, &chain, server.as_ref(), check).await {
            Ok(synced)
                if last.replace(synced.version) == Some(synced.version) && !synced.repaired => {}
            Ok(synced) => report(synced, output)?,
            Err(error @ Error::OtherDataset(_)) => return Err(error.into()),
            Err(error) => eprintln!("retrying: {}", crate::output::printable(&error.to_string())),
        }
        tokio::time::sleep(interval).await;
    }
}

fn report(Synced { version, method, repaired }: Synced, output: &mut Output) -> Result<()> {
    let (method, how) = match method {
        Method::Nothing => ("nothing", "up to date".into()),
        Method::Changes => ("changes", "fetched the changes".into()),
        Method::Pages(count) => ("pages", format!("fetched {count} page(s)")),
        Method::Chain => ("chain", "read from the chain".into()),
    };
    let text = format!(
        "version {version}: {how}{}",
        if repaired { ", and repaired the copy" } else { "" }
    );
    output.result(&json!({"version": version, "method": method, "repaired": repaired}), text)?;
    Ok(output.flush()?)
}
