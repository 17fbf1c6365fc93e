//! A sled with production's checks, and a filesystem for each dataset.

use std::process::{Command, exit};
use std::{env, fs};

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::testing::TestSled;
use disk_lease::{Consumer, DatasetName, DiskId, Location, RegistryConfig};

use crate::harness::RUNTIME;

const SCRATCH: &str = "DISK_LEASE_BENCH_SCRATCH";

/// A directory, as each contender reaches it.
#[derive(Clone)]
pub struct Place {
    pub location: Location,
    pub real: Utf8PathBuf,
}

pub struct MountedSled {
    pub consumer: Consumer,
    /// A zone's `root/var/svc/log`, on the first U.2.
    pub logs: Place,
    /// A support bundle's dataset, on the first U.2.
    pub bundle: Place,
    /// That zone's directory in the second U.2's debug dataset.
    pub archive: Place,
    /// Each M.2's update dataset.
    pub updates: [Place; 2],
    pub sled: TestSled,
}

/// Starts this program again in a mount namespace of its own, so that its
/// mounts end with it. Gives that run an empty directory in memory.
pub fn enter_namespace() -> Utf8PathBuf {
    if let Ok(scratch) = env::var(SCRATCH) {
        run(&["mount", "-t", "tmpfs", "bench", &scratch]);
        return scratch.into();
    }
    let scratch = camino_tempfile::tempdir().unwrap();
    let mut again = Command::new("unshare");
    again.arg("--mount").args(env::args_os()).env(SCRATCH, scratch.path());
    let status = again.status().unwrap();
    drop(scratch);
    exit(status.code().unwrap_or(1))
}

impl MountedSled {
    /// Leaked, so that tasks can borrow it.
    pub fn leaked(scratch: &Utf8Path) -> &'static Self {
        let log = slog::Logger::root(slog::Discard, slog::o!());
        let root = scratch.to_owned();
        let production = RegistryConfig { root, ..Default::default() };
        let sled =
            TestSled::with_config(2, &log, |config| *config = production);
        let mut sled = RUNTIME.block_on(sled);
        let m2s = [(); 2].map(|()| RUNTIME.block_on(sled.add_m2()));
        let consumer = sled.registry().consumer("bench");

        let mount = |disk: DiskId, dataset: DatasetName, below: &str| {
            let dir = sled.dataset_dir(disk, dataset.clone());
            let image = scratch.join(uuid::Uuid::new_v4().to_string());
            // Filled now, so that no contender pays for the memory behind it.
            run(&["fallocate", "--length=1G", image.as_str()]);
            let eager = "-Enodiscard,lazy_itable_init=0,lazy_journal_init=0";
            run(&["mkfs.ext4", "-qb4096", eager, image.as_str()]);
            fs::create_dir_all(&dir).unwrap();
            run(&["mount", "-oloop", image.as_str(), dir.as_str()]);
            fs::create_dir_all(dir.join(below)).unwrap();
            let location = consumer.location(disk, dataset).unwrap();
            Place { location, real: dir }.join(below)
        };
        let (first, second) = (sled.disk_ids()[0], sled.disk_ids()[1]);
        let zone = DatasetName::ZONE.child("oxz_ntp").unwrap();
        let bundle = DatasetName::DEBUG.child("bundle").unwrap();
        Box::leak(Box::new(Self {
            logs: mount(first, zone, "root/var/svc/log"),
            bundle: mount(first, bundle, ""),
            archive: mount(second, DatasetName::DEBUG, "oxz_ntp"),
            updates: m2s.map(|m2| mount(m2, DatasetName::UPDATE, "")),
            consumer,
            sled,
        }))
    }
}

impl Place {
    pub fn join(&self, name: &str) -> Self {
        let location = self.location.join(name).unwrap();
        Self { location, real: self.real.join(name) }
    }

    /// Removes the files in it, and settles the filesystem.
    pub fn clear(&self) {
        for entry in fs::read_dir(&self.real).unwrap().map(Result::unwrap) {
            if entry.file_type().unwrap().is_file() {
                fs::remove_file(entry.path()).unwrap();
            }
        }
        self.sync();
    }

    pub fn sync(&self) {
        run(&["sync", "--file-system", self.real.as_str()]);
    }
}

fn run(words: &[&str]) {
    let status = Command::new(words[0]).args(&words[1..]).status().unwrap();
    assert!(status.success(), "{words:?}");
}
