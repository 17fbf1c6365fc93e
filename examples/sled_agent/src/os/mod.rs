//! A stand-in for illumos. Zones are processes, and datasets are directories
//! unless the agent is given ZFS.
//!
//! Like the kernel, it uses plain paths and keeps its state when the agent dies.

mod zfs;
mod zone_process;
mod zoneadm;
mod zpool;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use tokio::fs;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub use self::zone_process::run_zone;
pub use self::zoneadm::ZoneRecord;
pub use self::zpool::PoolState;
use crate::error::{Error, Result, require_success};

const AGENT_LOCK: &str = "agent.lock";
const DEVICES: &str = "devices";
const DUMPADM_CONF: &str = "dumpadm.conf";
const GLOBAL_ZONE_LOGS: &str = "var/svc/log";

/// What pools and datasets are made of.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    #[default]
    Directories,
    Zfs,
}

#[derive(Clone)]
pub struct Os {
    root: Utf8PathBuf,
    storage: Storage,
    /// The path of this program, which also runs as each zone's process.
    program: PathBuf,
    agent_lock: Arc<File>,
}

impl Os {
    /// Sets up the sled under `root`, which only one agent may use at a time.
    pub async fn attach(root: &Utf8Path, storage: Storage) -> io::Result<Self> {
        if storage == Storage::Zfs {
            run(Command::new("zfs").arg("version")).await.map_err(|error| {
                io::Error::other(format!("ZFS is not available: {error}"))
            })?;
            fs::create_dir_all(root.join(DEVICES)).await?;
        } else if fs::try_exists(root.join(DEVICES)).await? {
            return Err(io::Error::other("it has devices, so it needs --zfs"));
        }
        fs::create_dir_all(root.join("zones")).await?;
        fs::create_dir_all(root.join(GLOBAL_ZONE_LOGS)).await?;
        let lock = File::create(root.join(AGENT_LOCK))?;
        // A zone takes the lock for an instant, to see whether it has an agent.
        if !poll(Duration::from_secs(3), || lock.try_lock().is_ok()).await {
            let user = "another agent, or a zpool command that one started";
            return Err(io::Error::other(format!("{user}, is using it")));
        }
        let root = root.canonicalize_utf8()?;
        let program = std::env::current_exe()?;
        Ok(Self { root, storage, program, agent_lock: Arc::new(lock) })
    }

    /// Where the next crash dump will be saved.
    pub async fn savecore_directory(&self) -> io::Result<Option<Utf8PathBuf>> {
        let conf = fs::read_to_string(self.root.join(DUMPADM_CONF)).await;
        Ok(if_found(conf)?.filter(|path| !path.is_empty()).map(Into::into))
    }

    /// Like `dumpadm -s`.
    pub async fn set_savecore_directory(
        &self,
        path: Option<&Utf8Path>,
    ) -> io::Result<()> {
        if self.savecore_directory().await?.as_deref() == path {
            return Ok(());
        }
        let conf = path.map_or("", Utf8Path::as_str);
        replace(&self.root.join(DUMPADM_CONF), conf.as_bytes()).await
    }
}

/// Runs a command that must succeed, and returns what it printed.
async fn run(command: &mut Command) -> Result<String> {
    let output = command.output().await.map_err(|error| {
        let program = command.as_std().get_program();
        Error::Failed(format!("cannot run {program:?}: {error}"))
    })?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    require_success(output).map(|()| printed)
}

/// Whether `condition` came to hold within `timeout`.
async fn poll(timeout: Duration, condition: impl Fn() -> bool) -> bool {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(timeout, wait).await.is_ok()
}

/// Replaces a file so that a crash or a power cut leaves the old or the new one.
async fn replace(path: &Utf8Path, bytes: &[u8]) -> io::Result<()> {
    let temporary = format!("{path}.new");
    let mut file = fs::File::create(&temporary).await?;
    file.write_all(bytes).await?;
    file.flush().await?;
    file.sync_all().await?;
    fs::rename(temporary, path).await
}

async fn names_in(directory: &Utf8Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    if let Some(mut entries) = if_found(fs::read_dir(directory).await)? {
        while let Some(entry) = entries.next_entry().await? {
            names.extend(entry.file_name().into_string());
        }
    }
    Ok(names)
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
