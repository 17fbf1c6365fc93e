//! `zonecfg` and `zoneadm`.
//!
//! A zone's record, `zones/NAME.json`, is written before anything touches its
//! datasets and is removed last. The zone is running for exactly as long as
//! that file is locked: the agent takes the lock and the process inherits it.
//! So there is no moment at which a process exists and a new agent cannot find
//! it, and no pid to be mistaken about.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::{Claim, PoolName};
use serde::{Deserialize, Serialize};
use tokio::fs;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::{Os, if_found, names_in, poll, replace};

const HALT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct ZoneRecord {
    pub name: String,
    /// The consumer that installed it.
    pub owner: String,
    /// ZFS names: the root's, and then each volume's.
    pub datasets: Vec<String>,
}

impl ZoneRecord {
    pub fn uses(&self, pool: PoolName) -> bool {
        self.datasets.iter().any(|name| name.starts_with(&format!("{pool}/")))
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

    /// Records a zone, and creates its root and any volume that is missing.
    pub async fn zone_install(
        &self,
        name: &str,
        owner: &str,
        datasets: &[Claim],
    ) -> io::Result<()> {
        let record = ZoneRecord {
            name: name.to_owned(),
            owner: owner.to_owned(),
            datasets: datasets.iter().map(Claim::zfs_name).collect(),
        };
        if_found(fs::remove_file(self.zone_file(name, "halt")).await)?;
        replace(&self.zone_file(name, "json"), &serde_json::to_vec(&record)?)
            .await?;
        for dataset in datasets {
            self.zfs_create(dataset).await?;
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

    /// True unless the zone is known to have stopped.
    pub fn zone_is_running(&self, name: &str) -> bool {
        match if_found(File::open(self.zone_file(name, "json"))) {
            Ok(record) => record.is_some_and(|r| r.try_lock_shared().is_err()),
            Err(_) => true,
        }
    }

    /// Halts a zone and destroys its root. A zone that is not there is fine.
    pub async fn zone_halt_and_uninstall(&self, name: &str) -> io::Result<()> {
        let Some(record) = self.zone_record(name).await? else { return Ok(()) };
        fs::write(self.zone_file(name, "halt"), "").await?;
        if !poll(HALT_TIMEOUT, || !self.zone_is_running(name)).await {
            return Err(io::Error::other("the zone did not halt"));
        }
        if let Some(root) = record.datasets.first() {
            if_found(fs::remove_dir_all(self.mount_point(root)).await)?;
        }
        fs::remove_file(self.zone_file(name, "halt")).await?;
        fs::remove_file(self.zone_file(name, "json")).await
    }

    /// While this file exists, the zone ignores requests to halt.
    pub fn zone_wedge_file(&self, name: &str) -> Utf8PathBuf {
        self.zone_file(name, "wedged")
    }

    async fn zone_record(&self, name: &str) -> io::Result<Option<ZoneRecord>> {
        let json = if_found(fs::read(self.zone_file(name, "json")).await)?;
        Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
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
