//! `zonecfg` and `zoneadm`.
//!
//! A zone's record, `zones/NAME.json`, is written before anything touches its
//! datasets, and is removed last. The zone is running for exactly as long as
//! that file is locked, because the agent takes the lock and the zone's process
//! inherits it. So a new agent can always find a running zone, and needs no pid.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::{Claim, DatasetName, Location};
use serde::{Deserialize, Serialize};
use tokio::fs;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::zfs::{is_zvol, mount_point};
use super::{
    GLOBAL_ZONE_LOGS, Os, PoolState, Storage, if_found, names_in, poll,
    replace, run,
};
use crate::error::{Error, Result};

const HALT_TIMEOUT: Duration = Duration::from_millis(500);
const UDEV_TIMEOUT: Duration = Duration::from_secs(10);
/// Where in its root a zone has its durable dataset, on ZFS.
const DELEGATED_AT: &str = "data";

#[derive(Serialize, Deserialize)]
pub struct ZoneRecord {
    pub name: String,
    /// The consumer that installed it.
    pub owner: String,
    /// ZFS names: the root's, and then each volume's.
    pub datasets: Vec<String>,
    /// What the owner was asked for, in a form that only the owner reads.
    #[serde(default)]
    pub request: String,
    #[serde(default)]
    storage: Storage,
}

/// Where the zone finds its datasets, on the sled whose root is `sled`.
impl ZoneRecord {
    pub(super) fn root(&self, sled: &Utf8Path) -> Utf8PathBuf {
        mount_point(sled, &self.datasets[0])
    }

    pub(super) fn zvols(&self, sled: &Utf8Path) -> Vec<Utf8PathBuf> {
        let zvols = self.datasets.iter().filter(|name| is_zvol(name));
        let device = |name: &String| match self.storage {
            Storage::Directories => mount_point(sled, name).join("data"),
            Storage::Zfs => Utf8Path::new("/dev/zvol").join(name),
        };
        zvols.map(device).collect()
    }

    pub(super) fn durable_directory(
        &self,
        sled: &Utf8Path,
    ) -> Option<Utf8PathBuf> {
        self.durable().map(|name| match self.storage {
            Storage::Directories => mount_point(sled, name),
            Storage::Zfs => self.root(sled).join(DELEGATED_AT),
        })
    }

    fn durable(&self) -> Option<&String> {
        self.datasets[1..].iter().find(|name| !is_zvol(name))
    }
}

impl Os {
    /// Every zone that is installed, running or not.
    pub async fn zone_list(&self) -> io::Result<Vec<ZoneRecord>> {
        let mut zones = Vec::new();
        for file in names_in(&self.root.join("zones")).await? {
            if let Some(name) = file.strip_suffix(".json") {
                zones.extend(self.zone_record(name).await?);
            }
        }
        Ok(zones)
    }

    /// Each directory in which a zone keeps logs, with the zone's name. As with
    /// `oxlog`, these are real paths.
    pub async fn zone_log_directories(
        &self,
    ) -> io::Result<Vec<(String, Utf8PathBuf)>> {
        let mut all = vec![("global".into(), self.root.join(GLOBAL_ZONE_LOGS))];
        for zone in self.zone_list().await? {
            let durable = zone.durable_directory(&self.root);
            for top in [zone.root(&self.root)].into_iter().chain(durable) {
                all.push((zone.name.clone(), top.join("log")));
            }
        }
        Ok(all)
    }

    /// Records the zone that `claim` is for, creates whichever of its datasets
    /// are missing, and delegates the durable one.
    pub async fn zone_install(
        &self,
        claim: &Claim,
        owner: &str,
        request: &str,
    ) -> Result<()> {
        let name = claim.key();
        let parts = [vec![claim.location()], claim.volumes()].concat();
        let record = ZoneRecord {
            name: name.to_owned(),
            owner: owner.to_owned(),
            datasets: parts.iter().map(Location::zfs_name).collect(),
            request: request.to_owned(),
            storage: self.storage,
        };
        let json = serde_json::to_vec(&record).expect("it is plain data");
        if_found(fs::remove_file(self.zone_file(name, "halt")).await)?;
        replace(&self.zone_file(name, "json"), &json).await?;
        for part in parts {
            self.create(part.pool(), part.dataset()).await?;
        }
        if self.storage == Storage::Directories {
            return Ok(());
        }
        for link in record.zvols(&self.root) {
            if !poll(UDEV_TIMEOUT, || link.exists()).await {
                return Err(Error::Failed(format!("udev made no {link}")));
            }
        }
        if let Some(durable) = record.durable() {
            let place = claim.path().await?.join(DELEGATED_AT);
            self.undelegate(claim.path().await?).await?;
            fs::create_dir_all(&place).await?;
            let mut mount = Command::new("mount");
            run(mount.args(["-t", "zfs", durable, place.as_str()])).await?;
        }
        Ok(())
    }

    pub async fn zone_boot(&self, name: &str) -> io::Result<()> {
        let lock = File::open(self.zone_file(name, "json"))?;
        lock.lock()?;
        let mut zone = Command::new(&self.program)
            .args(["zone", self.root.as_str(), name])
            .stdin(lock)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let booted = zone.stdout.take().expect("it is piped").read_u8().await;
        tokio::spawn(async move { zone.wait().await });
        booted.map(drop).map_err(|_| io::Error::other("the zone did not boot"))
    }

    pub async fn zone_is_installed(&self, name: &str) -> io::Result<bool> {
        fs::try_exists(self.zone_file(name, "json")).await
    }

    /// True unless the zone is known to have stopped.
    pub fn zone_is_running(&self, name: &str) -> bool {
        match if_found(File::open(self.zone_file(name, "json"))) {
            Ok(record) => record.is_some_and(|r| r.try_lock_shared().is_err()),
            Err(_) => true,
        }
    }

    /// Halts a zone and forgets it, leaving its root. It succeeds if there is no
    /// such zone.
    pub async fn zone_halt(&self, name: &str) -> Result<()> {
        let Some(record) = self.zone_record(name).await? else { return Ok(()) };
        fs::write(self.zone_file(name, "halt"), "").await?;
        if !poll(HALT_TIMEOUT, || !self.zone_is_running(name)).await {
            return Err(Error::Failed("the zone did not halt".into()));
        }
        if self.storage == Storage::Zfs
            && let Some(durable) = record.durable()
        {
            // Unmounting from a dead pool hangs. If the zone's root is on the same
            // pool, the mount holds no other disk, so it is left in place.
            let (pool, _) = DatasetName::parse_zfs_name(durable)?;
            if !record.datasets[0].starts_with(&format!("{pool}/"))
                || self.zpool_state(pool).await? != PoolState::Suspended
            {
                self.undelegate(&record.root(&self.root)).await?;
            }
        }
        fs::remove_file(self.zone_file(name, "halt")).await?;
        Ok(fs::remove_file(self.zone_file(name, "json")).await?)
    }

    /// Unmounts the dataset that is delegated in `root`, if there is one.
    pub(super) async fn undelegate(&self, root: &Utf8Path) -> Result<()> {
        let place = root.join(DELEGATED_AT);
        if let Some(inner) = if_found(fs::symlink_metadata(&place).await)?
            && inner.dev() != fs::metadata(root).await?.dev()
        {
            run(Command::new("umount").arg(place)).await?;
        }
        Ok(())
    }

    /// While this file exists, the zone ignores requests to halt.
    pub fn zone_wedge_file(&self, name: &str) -> Utf8PathBuf {
        self.zone_file(name, "wedged")
    }

    async fn zone_record(&self, name: &str) -> io::Result<Option<ZoneRecord>> {
        let file = self.zone_file(name, "json");
        let Some(json) = if_found(fs::read(&file).await)? else {
            return Ok(None);
        };
        let cause = match crate::json::parse::<ZoneRecord>(&json) {
            Ok(record) if record.datasets.is_empty() => "it has no root".into(),
            Ok(record) => return Ok(Some(record)),
            Err(cause) => cause,
        };
        Err(io::Error::other(format!("{file}: {cause}")))
    }

    fn zone_file(&self, name: &str, extension: &str) -> Utf8PathBuf {
        zone_file(&self.root, name, extension)
    }
}

pub(super) fn zone_file(
    root: &Utf8Path,
    name: &str,
    extension: &str,
) -> Utf8PathBuf {
    root.join(format!("zones/{name}.{extension}"))
}
