//! `zpool`, and the devices beneath it.

use std::io;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::{DiskIdentity, DiskSpec, PoolName};
use tokio::fs::{self, File};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use uuid::Uuid;

use super::{DEVICES, Os, Storage, if_found, names_in, run};
use crate::error::{Error, Result};

/// Linux has a directory here for each imported pool. Unlike `zpool list`,
/// reading it never waits for a pool.
const KSTATS: &str = "/proc/spl/kstat/zfs";
const M2_IMAGE_BYTES: u64 = 8 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum PoolState {
    NotImported,
    Online,
    /// Its device has failed, and whatever writes to it blocks.
    Suspended,
}

impl Os {
    /// The U.2s' pools that are imported, wanted or not.
    pub async fn zpool_list(&self) -> io::Result<Vec<Uuid>> {
        let (directory, prefix) = match self.storage {
            Storage::Directories => (self.root.join("pool/ext"), ""),
            Storage::Zfs => (KSTATS.into(), "oxp_"),
        };
        let names = names_in(&directory).await?;
        let ids = names.iter().filter_map(|name| name.strip_prefix(prefix));
        Ok(ids.flat_map(str::parse).collect())
    }

    pub async fn zpool_state(&self, pool: PoolName) -> io::Result<PoolState> {
        let state = match self.storage {
            Storage::Directories => {
                let found = fs::metadata(self.pool_directory(pool)).await;
                found.map(|_| "ONLINE".to_owned())
            }
            Storage::Zfs => {
                fs::read_to_string(format!("{KSTATS}/{pool}/state")).await
            }
        };
        Ok(match if_found(state)?.as_deref().map(str::trim) {
            None => PoolState::NotImported,
            Some("SUSPENDED") => PoolState::Suspended,
            Some(_) => PoolState::Online,
        })
    }

    /// Whether the disk has a pool, imported or not, as opposed to being blank.
    pub async fn zpool_exists(&self, disk: &DiskSpec) -> Result<bool> {
        if self.zpool_state(disk.pool()).await? != PoolState::NotImported {
            return Ok(true);
        }
        Ok(match self.storage {
            Storage::Zfs => !is_blank(&self.device(disk).await?).await?,
            Storage::Directories => {
                fs::try_exists(self.exported(disk.pool())).await?
            }
        })
    }

    /// Imports the disk's pool, or creates it if the disk is blank, and mounts
    /// its datasets. It skips any step that has been done already.
    pub async fn zpool_import(&self, disk: &DiskSpec) -> Result<()> {
        let pool = disk.pool();
        match (self.zpool_state(pool).await?, self.storage) {
            (PoolState::Suspended, _) => {
                return Err(Error::Unavailable("its pool is suspended".into()));
            }
            (PoolState::Online, _) => {}
            (PoolState::NotImported, Storage::Zfs) => {
                self.import_or_create(disk).await?;
            }
            (PoolState::NotImported, Storage::Directories) => {
                let directory = self.pool_directory(pool);
                if_found(fs::rename(self.exported(pool), &directory).await)?;
                fs::create_dir_all(directory).await?;
            }
        }
        self.zfs_mount_all(pool).await
    }

    /// Exports the pool, after which no path leads into it. This hangs if the
    /// device has died.
    pub async fn zpool_export(&self, pool: PoolName) -> Result<()> {
        let directory = self.pool_directory(pool);
        match (self.zpool_state(pool).await?, self.storage) {
            (PoolState::Suspended, _) => {
                return Err(Error::Unavailable("its pool is suspended".into()));
            }
            (PoolState::NotImported, _) => {}
            (PoolState::Online, Storage::Zfs) => {
                // ZFS notices a dead device only when it writes. If that write were
                // the export's, it would hang with a lock that every pool needs.
                // So first make a write that can hang without harming the others.
                let mut write = Command::new("zfs");
                write.args(["set", "sled-agent:probe=1", &pool.to_string()]);
                write.output().await?;

                let mut zpool = Command::new("zpool");
                run(zpool.arg("export").arg(pool.to_string())).await?;
                // Remove the mount point, so that a path typed by hand fails.
                _ = fs::remove_dir(directory).await;
            }
            (PoolState::Online, Storage::Directories) => {
                fs::create_dir_all(self.root.join("exported")).await?;
                fs::rename(directory, self.exported(pool)).await?;
            }
        }
        Ok(())
    }

    async fn import_or_create(&self, disk: &DiskSpec) -> Result<()> {
        let (pool, device) = (disk.pool(), self.device(disk).await?);
        let mut zpool = Command::new("zpool");
        // The command inherits the agent's lock. If the agent is killed, the next
        // one then cannot list the pools until this import has ended.
        zpool.stdin(self.agent_lock.try_clone()?);
        if is_blank(&device).await? {
            zpool.arg("create");
            zpool.args(["-o", "failmode=continue", "-o", "cachefile=none"]);
            zpool.arg("-m").arg(self.pool_directory(pool));
            zpool.arg(pool.to_string()).arg(device);
        } else {
            zpool.args(["import", "-N", "-o", "cachefile=none", "-d"]);
            zpool.arg(device).arg(pool.to_string());
        }
        run(&mut zpool).await.map(drop)
    }

    /// Resolves `devices/SERIAL`. If an M.2 has nothing there, this creates a
    /// sparse file for it.
    async fn device(&self, disk: &DiskSpec) -> Result<Utf8PathBuf> {
        let Some(DiskIdentity { serial, .. }) = disk.identity() else {
            return Err(Error::Invalid("the ramdisk has no device".into()));
        };
        let link = self.root.join(DEVICES).join(serial);
        if link.file_name() != Some(serial) {
            let message = format!("the serial {serial:?} is not a file name");
            return Err(Error::Invalid(message));
        }
        if matches!(disk.pool(), PoolName::Internal(_))
            && let Ok(image) = File::create_new(&link).await
        {
            image.set_len(M2_IMAGE_BYTES).await?;
        }
        let device = fs::canonicalize(&link).await.map_err(|error| {
            Error::Unavailable(format!("no device is at {link:?}: {error}"))
        })?;
        Ok(Utf8PathBuf::try_from(device).map_err(|e| e.into_io_error())?)
    }

    pub(super) fn pool_directory(&self, pool: PoolName) -> Utf8PathBuf {
        self.mount_point(&pool.to_string())
    }

    /// Where a directory that stands in for a pool goes when it is exported.
    fn exported(&self, pool: PoolName) -> Utf8PathBuf {
        self.root.join(format!("exported/{pool}"))
    }
}

/// Whether the first MiB, where labels and partition tables are, is all zeros.
async fn is_blank(device: &Utf8Path) -> Result<bool> {
    let mut start = vec![0; 1 << 20];
    let read = async { File::open(device).await?.read_exact(&mut start).await };
    read.await.map_err(|error| {
        Error::Failed(format!("cannot read the start of {device:?}: {error}"))
    })?;
    Ok(start.iter().all(|byte| *byte == 0))
}
