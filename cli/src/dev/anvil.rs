//! Finds, starts and stops anvil.
//!
//! A supervisor, this program again, stands between: when the stack dies, even by `kill -9`, the
//! supervisor's standard input closes and it has anvil save the chain and exit.

use std::env::consts::{ARCH, OS};
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use l1w_rpc::NodeUrl;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::folder::Folder;
use super::url_of;

const NPM_VERSION: &str = "1.7.1";
const HOW_TO_INSTALL: &str =
    "anvil is missing: install Foundry (https://getfoundry.sh) or npm, or pass --rpc-url";
/// Blocks as large and strict as Ethereum's, with `finalized` two behind.
const CHAIN_ARGS: [&str; 8] = [
    "--quiet",
    "--hardfork=osaka",
    "--enable-tx-gas-limit",
    "--gas-limit=60000000",
    "--block-time=1",
    "--slots-in-an-epoch=1",
    "--chain-id=31337",
    "--state-interval=30",
];

/// From PATH, else from the pinned npm package, which is fetched once into the user's cache.
pub async fn locate() -> Result<PathBuf> {
    if let Ok(path) = which::which("anvil") {
        return Ok(path);
    }
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = if ARCH == "aarch64" { "arm64" } else { "amd64" };
    let package = format!("@foundry-rs/anvil-{os}-{arch}");
    let cache = std::env::home_dir().context(HOW_TO_INSTALL)?.join(".cache/l1w");
    let prefix = cache.join(format!("anvil-{NPM_VERSION}"));
    let program = prefix.join("node_modules").join(&package).join("bin/anvil");
    if !program.exists() {
        let npm = which::which("npm").ok().context(HOW_TO_INSTALL)?;
        eprintln!("Fetching anvil {NPM_VERSION} with npm.");
        fs::create_dir_all(&cache)?;
        let staging = tempfile::tempdir_in(&cache)?;
        let mut install = Command::new(npm);
        install.args(["install", "--ignore-scripts", "--no-audit", "--prefix"]).arg(staging.path());
        let installed =
            install.arg(format!("{package}@{NPM_VERSION}")).kill_on_drop(true).output().await?;
        // Another process may have finished first.
        let placed = installed.status.success() && fs::rename(staging.path(), &prefix).is_ok();
        ensure!(placed || program.exists(), "npm could not fetch {package}; {HOW_TO_INSTALL}");
    }
    Ok(program)
}

pub struct Anvil {
    pub url: NodeUrl,
    supervisor: Child,
    /// Held apart from `supervisor`, which would close it when waited on.
    lifeline: Option<tokio::process::ChildStdin>,
}

impl Anvil {
    /// Takes over the address of `listener`.
    pub async fn start(folder: &Folder, listener: TcpListener) -> Result<Self> {
        let (address, url) = (listener.local_addr()?, url_of(&listener)?);
        let url: NodeUrl = url.parse().map_err(|why| anyhow!("{why}"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("supervise-anvil")
            .arg(folder.path("anvil.lock"))
            .arg(folder.path("anvil-cache"));
        command
            .arg(locate().await?)
            .arg("--")
            .args(CHAIN_ARGS)
            .arg("--state")
            .arg(folder.path("chain.json"));
        command.arg(format!("--host={}", address.ip())).arg(format!("--port={}", address.port()));
        drop(listener);
        // In a group of its own, so that a signal to ours leaves it time to save.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut supervisor = command.stderr(File::create(folder.path("anvil.log"))?).spawn()?;
        let lifeline = supervisor.stdin.take();

        let nodes = l1w_evm_node::Nodes::to_read(std::slice::from_ref(&url));
        while nodes.check().await.iter().any(|check| check.answer.is_err()) {
            if supervisor.try_wait()?.is_some() {
                bail!("anvil did not start; see {}", folder.path("anvil.log").display());
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Ok(Self { url, supervisor, lifeline })
    }

    pub async fn stopped(&mut self) {
        self.supervisor.wait().await.ok();
    }

    pub async fn stop(mut self) {
        drop(self.lifeline.take());
        self.stopped().await;
    }
}

#[derive(clap::Args)]
pub struct Supervision {
    lock: PathBuf,
    cache: PathBuf,
    program: PathBuf,
    #[arg(last = true)]
    args: Vec<OsString>,
}

pub async fn supervise(Supervision { lock, cache, program, args }: Supervision) -> Result<()> {
    // The anvil of a stack that was just killed may still be saving.
    let lock = File::create(lock)?;
    lock.lock()?;
    let mut command = Command::new(program);
    // Its standard input holds the lock, should this process be killed before it.
    let mut anvil =
        command.args(args).arg("--cache-path").arg(&cache).stdin(lock.try_clone()?).spawn()?;
    let stack_gone =
        tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
    tokio::select! {
        _ = anvil.wait() => {}
        _ = stack_gone => {}
        () = crate::signals::interruption()? => {}
    }
    if let Some(pid) = anvil.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        kill_process(pid, Signal::TERM)?;
    }
    anvil.wait().await?;
    fs::remove_dir_all(cache).ok();
    Ok(())
}
