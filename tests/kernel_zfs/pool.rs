//! A pool on one of the guest's disks.

use std::fs;
use std::process::{Child, Command};

use camino::Utf8PathBuf;
use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, DiskId};

use crate::guest::Device;
use crate::run::{run, try_run};
use crate::sled::{nested, until};

#[derive(Clone)]
pub struct Pool {
    pub id: DiskId,
    pub name: String,
    pub device: Device,
    /// Where its top dataset is mounted.
    pub dir: Utf8PathBuf,
}

impl Pool {
    /// The disk's pool, with the debug dataset and one nested in it.
    pub fn create(sled: &TestSled, id: DiskId, device: Device) -> Self {
        let name = sled.spec(id).pool().to_string();
        let debug = sled.dataset_dir(id, DatasetName::DEBUG);
        let dir = debug.ancestors().nth(2).unwrap().to_owned();
        // The test sled has made directories, where ZFS wants none.
        _ = fs::remove_dir_all(&dir);
        let cache = "cachefile=/tmp/pools";
        let path = device.path();
        run(&[
            "zpool",
            "create",
            "-o",
            cache,
            "-m",
            dir.as_str(),
            &name,
            &path,
        ]);
        let pool = Self { id, name, device, dir };
        run(&["zfs", "create", "-p", &pool.dataset(nested())]);
        fs::copy("/tmp/pools", pool.cache()).unwrap();
        pool
    }

    /// Importing by this, with no search of devices, saves seconds.
    pub fn cache(&self) -> String {
        format!("/tmp/{}.cache", self.name)
    }

    /// A dataset's name in ZFS.
    pub fn dataset(&self, name: impl std::fmt::Display) -> String {
        format!("{}/{name}", self.name)
    }

    /// A real path in the debug dataset.
    pub fn path(&self, path: &str) -> Utf8PathBuf {
        self.dir.join(DatasetName::DEBUG.as_str()).join(path)
    }

    /// Takes a snapshot of the debug dataset, and gives its name in ZFS.
    pub fn snapshot(&self, name: &str) -> String {
        let snapshot = format!("{}@{name}", self.dataset(DatasetName::DEBUG));
        run(&["zfs", "snapshot", &snapshot]);
        snapshot
    }

    pub fn import(&self) {
        run(&["zpool", "import", "-c", &self.cache(), &self.name]);
    }

    pub fn try_export(&self) -> Result<(), String> {
        try_run(&["zpool", "export", &self.name]).map(drop)
    }

    #[track_caller]
    pub fn assert_busy(&self) {
        let refusal = self.try_export().expect_err("the pool was not busy");
        assert!(refusal.contains("busy"), "{refusal}");
    }

    /// Its health, by a way that does not read the mount table. `None` if it
    /// is not imported.
    pub fn state(&self) -> Option<String> {
        let file = format!("/proc/spl/kstat/zfs/{}/state", self.name);
        Some(fs::read_to_string(file).ok()?.trim().to_owned())
    }

    /// Fails the device of an idle pool, and gives ZFS something to write.
    pub async fn kill(&self) {
        run(&["zpool", "sync", &self.name]);
        self.device.fail();
        fs::write(self.dir.join("last"), "unwritten").unwrap();
        self.until_suspended().await;
    }

    /// Returns once ZFS has given up on the device.
    pub async fn until_suspended(&self) {
        let is_suspended = || self.state().unwrap() == "SUSPENDED";
        until("the pool is suspended", is_suspended).await;
    }

    pub fn revive(&self) {
        self.device.revive();
        run(&["zpool", "clear", &self.name]);
    }
}

/// Starts a command that may never end.
pub fn spawn(words: &[&str]) -> Child {
    Command::new(words[0]).args(&words[1..]).spawn().unwrap()
}

/// Sets one of the ZFS module's parameters.
pub fn tune(parameter: &str, value: u64) {
    let file = format!("/sys/module/zfs/parameters/{parameter}");
    fs::write(file, value.to_string()).unwrap();
}

/// The sources of the mounts that are ZFS's.
pub fn mounted() -> Vec<String> {
    let table = fs::read_to_string("/proc/self/mounts").unwrap();
    let lines = table.lines().filter(|line| line.contains(" zfs "));
    lines.map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}
