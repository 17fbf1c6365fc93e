//! `zfs`. Without ZFS, a dataset and a zvol are each a directory.

use std::collections::BTreeSet;
use std::io::{self, PipeReader, Write};

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::{Dataset, DatasetName, ManagedDisk, PoolName, Withdrawn};
use sha2::{Digest, Sha256};
use tokio::fs;
use tokio::process::Command;

use super::{Os, Storage, if_found, names_in, run};
use crate::config::is_durable;
use crate::error::{Error, Result, require_success};

const ZVOL_SIZE: &str = "64M";

impl Os {
    /// A pool's datasets, down to the zone roots.
    pub async fn zfs_list(
        &self,
        pool: PoolName,
    ) -> Result<BTreeSet<DatasetName>> {
        const PARENTS: [&str; 3] = ["", "crypt/", "crypt/zone/"];
        let mut names = Vec::new();
        if self.storage == Storage::Zfs {
            let listing = list(pool, "name").await?;
            let prefix = format!("{pool}/");
            let all = listing.lines().filter_map(|n| n.strip_prefix(&prefix));
            let parent = |name: &str| name.rfind('/').map_or(0, |at| at + 1);
            let shallow = all.filter(|n| PARENTS.contains(&&n[..parent(n)]));
            names.extend(shallow.map(str::to_owned));
        } else {
            for parent in PARENTS {
                let directory = self.pool_directory(pool).join(parent);
                let all = names_in(&directory).await?.into_iter();
                let all = all.filter(|name| directory.join(name).is_dir());
                names.extend(all.map(|name| format!("{parent}{name}")));
            }
        }
        names.retain(|name| name != "crypt");
        Ok(names.into_iter().flat_map(DatasetName::new).collect())
    }

    /// Creates a dataset that is not offered yet. It succeeds if the dataset exists
    /// already.
    pub async fn zfs_create(
        &self,
        disk: ManagedDisk<'_>,
        name: &DatasetName,
    ) -> Result<()> {
        let zfs_name = format!("{}/{name}", disk.pool());
        match self.storage {
            Storage::Directories => self.create(disk.pool(), name).await,
            Storage::Zfs => {
                let create = disk.command("zfs").args(create_args(name));
                require_success(create.arg(zfs_name).output().await?)
            }
        }
    }

    /// Creates a dataset inside one that is offered. A withdrawal of the parent
    /// waits for this to finish.
    pub async fn zfs_create_nested<'lease>(
        &self,
        parent: &Dataset<'lease>,
        name: &str,
    ) -> Result<Dataset<'lease>> {
        let nested = parent.nested(name)?;
        if self.storage == Storage::Zfs {
            let create = parent.disk().command("zfs");
            let create = create.args(create_args(nested.name()));
            require_success(create.dataset_arg(&nested).output().await?)?;
        } else {
            parent.join(name)?.create_dir_all().await?;
        }
        Ok(nested)
    }

    /// Destroys a dataset and all within it. It succeeds if there is no such
    /// dataset.
    pub async fn zfs_destroy(&self, proof: &Withdrawn) -> Result<()> {
        let name = proof.zfs_name();
        if self.storage == Storage::Directories {
            if_found(fs::remove_dir_all(self.mount_point(&name)).await)?;
            return Ok(());
        }
        self.undelegate(&self.mount_point(&name)).await?;
        let mut destroy = zfs(["destroy", "-r", &name]);
        match run(destroy.env("LC_ALL", "C")).await {
            Err(error) if error.to_string().ends_with("does not exist") => {
                Ok(())
            }
            result => result.map(drop),
        }
    }

    /// Takes a snapshot, replacing any of the same name. Returns false if datasets
    /// are directories, which have no snapshots.
    pub async fn zfs_snapshot(
        &self,
        dataset: &Dataset<'_>,
        name: &str,
    ) -> Result<bool> {
        if self.storage == Storage::Zfs {
            // A crash may have left one.
            _ = snapshot_command("destroy", dataset, name).await;
            snapshot_command("snapshot", dataset, name).await?;
        }
        Ok(self.storage == Storage::Zfs)
    }

    pub async fn zfs_destroy_snapshot(
        &self,
        dataset: &Dataset<'_>,
        name: &str,
    ) -> Result<()> {
        snapshot_command("destroy", dataset, name).await
    }

    /// The usual place of a dataset or pool.
    pub fn mount_point(&self, zfs_name: &str) -> Utf8PathBuf {
        mount_point(&self.root, zfs_name)
    }

    /// Creates a dataset or zvol that the caller holds by a claim or a lease.
    pub(super) async fn create(
        &self,
        pool: PoolName,
        name: &DatasetName,
    ) -> Result<()> {
        let zfs_name = format!("{pool}/{name}");
        if self.storage == Storage::Zfs {
            run(zfs(create_args(name)).arg(zfs_name)).await?;
        } else {
            fs::create_dir_all(self.mount_point(&zfs_name)).await?;
        }
        Ok(())
    }

    /// Mounts an imported pool at its usual place. A U.2 is given an encrypted
    /// `crypt`, or has its key loaded.
    pub(super) async fn zfs_mount_all(&self, pool: PoolName) -> Result<()> {
        if self.storage == Storage::Directories {
            return Ok(());
        }
        let (top, crypt) = (pool.to_string(), format!("{pool}/crypt"));
        let place = self.pool_directory(pool);
        let mut get = zfs(["get", "-H", "-o", "value", "mountpoint", &top]);
        if run(&mut get).await?.strip_suffix('\n') != Some(place.as_str()) {
            run(&mut zfs(["set", &format!("mountpoint={place}"), &top]))
                .await?;
        }

        let listing = list(pool, "name,mounted,keystatus,mountpoint").await?;
        let rows: Vec<[&str; 4]> = listing
            .lines()
            .flat_map(|row| Vec::from_iter(row.splitn(4, '\t')).try_into())
            .collect();
        let row = |name: &str| rows.iter().find(|row| row[0] == name);

        match row(&crypt) {
            Some([_, _, "unavailable", _]) => {
                run(zfs(["load-key", &crypt]).stdin(key(pool)?)).await?;
            }
            Some([_, _, "-", _]) => {
                return Err(Error::Failed(format!("{crypt} is not encrypted")));
            }
            _ => {}
        }
        // Parents are listed first.
        for [name, mounted, _, mount_point] in &rows {
            if *mounted == "no" && mount_point.starts_with('/') {
                run(&mut zfs(["mount", name])).await?;
            }
        }
        if matches!(pool, PoolName::External(_)) && row(&crypt).is_none() {
            let options = ["-o", "encryption=on", "-o", "keyformat=raw"];
            let mut create = zfs(["create"]);
            run(create.args(options).arg(crypt).stdin(key(pool)?)).await?;
        }
        Ok(())
    }
}

fn zfs<'a>(args: impl IntoIterator<Item = &'a str>) -> Command {
    let mut zfs = Command::new("zfs");
    zfs.args(args);
    zfs
}

async fn list(pool: PoolName, columns: &str) -> Result<String> {
    let mut list = zfs(["list", "-Hr", "-t", "filesystem", "-o", columns]);
    run(list.arg(pool.to_string())).await
}

fn create_args(name: &DatasetName) -> Vec<&'static str> {
    let mut args = vec!["create", "-p"];
    if is_zvol(name.as_str()) {
        args.extend(["-s", "-V", ZVOL_SIZE]);
    } else if is_durable(name) {
        // A durable dataset is mounted only inside its zone.
        args.extend(["-o", "mountpoint=legacy"]);
    }
    args
}

async fn snapshot_command(
    subcommand: &str,
    dataset: &Dataset<'_>,
    name: &str,
) -> Result<()> {
    let snapshot = dataset.snapshot(name)?.location().zfs_name();
    let zfs = dataset.disk().command("zfs").args([subcommand, &snapshot]);
    require_success(zfs.output().await?)
}

/// The raw key of a pool's `crypt`, as input for `zfs`. It is no secret: a real
/// sled derives its keys from the rack's.
fn key(pool: PoolName) -> io::Result<PipeReader> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(&Sha256::digest(pool.to_string()))?;
    Ok(reader)
}

/// Whether the name is a zvol's. It may or may not start with the pool.
pub(super) fn is_zvol(name: &str) -> bool {
    let parent = name.rsplit_once('/').map_or("", |(parent, _)| parent);
    parent.ends_with(DatasetName::LOCAL_STORAGE.as_str())
}

pub(super) fn mount_point(root: &Utf8Path, zfs_name: &str) -> Utf8PathBuf {
    match zfs_name.strip_prefix("oxi_") {
        Some(name) => root.join("pool/int").join(name),
        None => root.join("pool/ext").join(zfs_name.trim_start_matches("oxp_")),
    }
}
