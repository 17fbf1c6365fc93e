//! A real ZFS pool, served by a `zfs-fuse` of its own.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use camino::Utf8PathBuf;
use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, DiskId};

use crate::namespace::{mount_tmpfs, run, scratch, try_run};
use crate::process::until;
use crate::sled::{debug_dir, nested};

pub struct Pool {
    pub name: String,
    images: Utf8PathBuf,
    daemon: Child,
}

impl Pool {
    /// The disk's pool, with the debug dataset and one nested in it mounted.
    pub async fn create(sled: &TestSled, id: DiskId) -> Self {
        // The daemon's socket, lock and cache have fixed paths.
        mount_tmpfs("run", "/run".into());
        mount_tmpfs("zfs", "/var/lib/zfs".into());
        fs::create_dir("/run/lock").unwrap();
        let daemon = Command::new("zfs-fuse")
            .args(["--no-daemon", "--no-kstat-mount"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("zfs-fuse is installed");
        let name = sled.spec(id).pool().to_string();
        let pool = Self { name, images: scratch().join("zfs"), daemon };
        until("zfs-fuse answers", || try_run(&["zpool", "list"]).is_ok()).await;

        let image = pool.images.join("image");
        fs::create_dir(&pool.images).unwrap();
        File::create(&image).unwrap().set_len(512 << 20).unwrap();
        let debug = debug_dir(sled, id);
        let dir = debug.ancestors().nth(2).unwrap();
        fs::remove_dir_all(dir).unwrap();
        let (dir, image) = (dir.as_str(), image.as_str());
        run(&["zpool", "create", "-m", dir, &pool.name, image]);
        run(&["zfs", "create", "-p", &pool.dataset(&nested())]);
        sled.registry().offer_dataset(id, DatasetName::DEBUG).unwrap();
        pool
    }

    pub fn dataset(&self, name: &DatasetName) -> String {
        format!("{}/{name}", self.name)
    }

    pub fn import(&self) {
        run(&["zpool", "import", "-d", self.images.as_str(), &self.name]);
    }

    pub fn try_export(&self) -> Result<(), String> {
        try_run(&["zpool", "export", &self.name]).map(drop)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.daemon.kill().unwrap();
        self.daemon.wait().unwrap();
    }
}
