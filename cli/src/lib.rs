//! The `l1w` command.

mod args;
mod blob_sources;
mod commands;
pub mod dev;
pub mod input;
mod nodes;
mod output;
mod relay;
pub mod sample;
mod service;
mod signals;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{Cli, Command};
use crate::commands::mirror::{Absent, MirrorCommand};
use crate::commands::operate;
use crate::output::Output;

/// The embedded DynamoDB spent a third of its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// More than the cores of a small machine: in `l1w dev` a batch being compressed must not hold up
/// the API.
const LEAST_THREADS: usize = 4;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // Other crates may log requests, and so payloads and URLs.
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry()
        .with(log)
        .with(Targets::new().with_target("l1w", cli.log))
        .init();

    // As with grep, so that a script cannot take a failed lookup for an absent key.
    let is_lookup = matches!(cli.command, Command::Mirror(MirrorCommand::Get { .. }));
    let threads = std::thread::available_parallelism().map_or(0, usize::from).max(LEAST_THREADS);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::reader_has_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable(&format!("{error:#}")));
            ExitCode::from(if is_lookup && !error.is::<Absent>() { 2 } else { 1 })
        }
    }
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    let output = &mut Output::new(cli.json);
    match cli.command {
        Command::Demo(args) => commands::demo::run(args, output).await,
        Command::Dev(args) => commands::dev::run(args).await,
        Command::Embed(args) => commands::embed::run(args, output).await,
        Command::Status(args) => commands::jobs::status(args, output).await,
        Command::Cancel(args) => commands::jobs::cancel(args).await,
        Command::Jobs(args) => commands::jobs::list(args, output).await,
        Command::Receipt(args) => commands::jobs::receipt(args, output).await,
        Command::Verify(args) => commands::verify::run(args, output).await,
        Command::Completions { shell } => {
            // The generator panics if its reader has left.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "l1w", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Extract(args) => commands::read::extract(args, output).await,
        Command::Scan(args) => commands::read::scan(args, output).await,
        Command::Dataset(command) => commands::dataset::run(command, output).await,
        Command::Mirror(command) => commands::mirror::run(command, output).await,
        Command::Doctor(target) => commands::doctor::run(&target, output).await,
        Command::Key(it) => {
            operate::key(&it.target.configured().await?.engine, it.command, output).await
        }
        Command::Tenant(it) => {
            commands::tenant::run(&it.target.configured().await?.engine, it.command, output).await
        }
        Command::Network(it) => {
            operate::network(&it.target.configured().await?.engine, it.command, output).await
        }
        Command::Lane(it) => {
            commands::lane::run(&*it.target.configured().await?, it.command, output).await
        }
        Command::Capture(it) => {
            commands::capture::run(it.target.deployment().await?, it.command, output).await
        }
        Command::Restore(args) => commands::restore::run(args, output).await,
        Command::Relay(command) => relay::run(command).await,
        Command::SuperviseAnvil(args) => dev::anvil::supervise(args).await,
    }?;
    Ok(output.flush()?)
}
