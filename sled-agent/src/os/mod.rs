//! A stand-in for illumos, with directories for datasets and processes for
//! zones.
//!
//! Like the kernel, it uses plain paths and remembers things when the agent
//! dies. Whatever starts a use of a disk demands a [`Claim`].

mod zfs;
mod zone_process;
mod zoneadm;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::Claim;
use tokio::fs;

pub use self::zfs::{M2_DATASETS, M2_POOLS};
pub use self::zone_process::run_zone;
pub use self::zoneadm::ZoneRecord;

const AGENT_LOCK: &str = "agent.lock";
const DUMPADM_CONF: &str = "dumpadm.conf";

#[derive(Clone)]
pub struct Os {
    root: Utf8PathBuf,
    /// This program, which is also the zones'.
    program: PathBuf,
    _agent_lock: Arc<File>,
}

impl Os {
    /// Sets up the sled under `root`, which only one agent may use at a time.
    pub async fn attach(root: &Utf8Path) -> io::Result<Self> {
        fs::create_dir_all(root.join("zones")).await?;
        let lock = File::create(root.join(AGENT_LOCK))?;
        // A zone takes the lock for an instant, to see whether it has an agent.
        if !poll(Duration::from_secs(3), || lock.try_lock().is_ok()).await {
            return Err(io::Error::other("another agent is using it"));
        }
        let root = root.canonicalize_utf8()?;
        let program = std::env::current_exe()?;
        let os = Self { root, program, _agent_lock: Arc::new(lock) };
        os.format_m2s().await;
        Ok(os)
    }

    /// Where the next crash dump will be saved.
    pub async fn savecore_directory(&self) -> io::Result<Option<Utf8PathBuf>> {
        let conf = fs::read_to_string(self.root.join(DUMPADM_CONF)).await;
        Ok(if_found(conf)?.filter(|path| !path.is_empty()).map(Into::into))
    }

    /// Like `dumpadm -s`.
    pub async fn set_savecore_directory(
        &self,
        directory: Option<&Claim>,
    ) -> io::Result<()> {
        let path = directory.map(Claim::path).transpose()?;
        if self.savecore_directory().await?.as_deref() == path {
            return Ok(());
        }
        let conf = path.map_or("", Utf8Path::as_str);
        replace(&self.root.join(DUMPADM_CONF), conf.as_bytes()).await
    }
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

/// Writes a file that is whole whenever the agent is killed.
async fn replace(path: &Utf8Path, bytes: &[u8]) -> io::Result<()> {
    let temporary = format!("{path}.new");
    fs::write(&temporary, bytes).await?;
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
