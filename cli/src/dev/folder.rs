//! The folder in which `l1w dev` keeps its state.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const INFO_FILE: &str = "dev.json";
pub const TABLES_FILE: &str = "tables.sqlite";

/// How to reach a running stack.
#[derive(Clone, Serialize, Deserialize)]
pub struct DevInfo {
    pub api_url: String,
    pub api_key: String,
    pub rpc_urls: Vec<String>,
    pub bitcoin_rpc_urls: Vec<String>,
    pub senders: Vec<String>,
    pub aws_endpoint: String,
    pub sqs_endpoint: String,
    pub outbox_table: String,
    /// The settings file, if any.
    pub config: Option<PathBuf>,
}

impl DevInfo {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(INFO_FILE);
        let json = fs::read(&path).with_context(|| path.display().to_string())?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// The file outlives its stack.
    pub fn is_running(&self) -> bool {
        TcpStream::connect(self.api_url.trim_start_matches("http://")).is_ok()
    }
}

/// Held by one stack at a time.
pub struct Folder {
    dir: PathBuf,
    _lock: File,
}

/// Whole or not at all, and readable by its owner alone.
pub fn write_atomically(path: &Path, contents: &str) -> Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(contents.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

/// Made once, then read on every start.
pub fn secret(path: &Path, make: impl FnOnce() -> String) -> Result<String> {
    if !path.exists() {
        write_atomically(path, &make())?;
    }
    Ok(fs::read_to_string(path)?.trim().into())
}

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self> {
        // The tables hold the anchors' secret and unpublished payloads. This also covers SQLite and anvil.
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
        let lock = fs::create_dir_all(dir).and_then(|()| File::create(dir.join("lock")));
        let lock = lock.with_context(|| format!("cannot write in {}", dir.display()))?;
        lock.try_lock()
            .ok()
            .with_context(|| format!("another `l1w dev` is using {}", dir.display()))?;
        let folder = Self { dir: dir.into(), _lock: lock };
        for name in ["", "-wal", "-shm"].map(|suffix| format!("{TABLES_FILE}{suffix}")) {
            let path = folder.path(&name);
            if path.exists() {
                fs::set_permissions(path, Permissions::from_mode(0o600))?;
            }
        }
        match fs::remove_file(folder.path(INFO_FILE)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(folder),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn announce(&self, info: &DevInfo) -> Result<()> {
        write_atomically(&self.path(INFO_FILE), &(serde_json::to_string_pretty(info)? + "\n"))
    }
}
