//! The tree of mounts, on real ones: a tmpfs takes any name as its source.

use std::fs;

use camino::Utf8Path;
use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, DiskSpec};
use rustix::mount::{UnmountFlags, unmount};
use tokio::time::timeout;

#[path = "../support/layout.rs"]
mod cases;

use crate::namespace::mount_tmpfs;
use crate::run::run;
use crate::sled;
use cases::{Layout, Zfs};

struct Tmpfs;

impl Zfs for Tmpfs {
    fn create(&self, name: &str, mount_point: &Utf8Path) {
        mount_tmpfs(name, mount_point);
    }

    fn snapshot(&self, name: &str) {
        let (dataset, snapshot) = name.split_once('@').unwrap();
        let live = run(&["findmnt", "-no", "TARGET", "--source", dataset]);
        let copy = format!("{live}/.zfs/snapshot/{snapshot}");
        mount_tmpfs(name, copy.as_ref());
        let tar = r#"tar -cC "$0" --one-file-system --exclude ./.zfs . | tar -xC "$1""#;
        run(&["sh", "-c", tar, &live, &copy]);
    }

    fn unmount(&self, _: &str, mount_point: &Utf8Path) {
        unmount(mount_point.as_str(), UnmountFlags::empty()).unwrap();
    }

    fn destroy_snapshot(&self, name: &str, directory: &Utf8Path) {
        self.unmount(name, directory);
        fs::remove_dir(directory).unwrap();
    }
}

async fn layout(sled: &mut TestSled) -> Layout<'_, Tmpfs> {
    let m2 = sled.add_m2().await;
    sled.add_disk(DiskSpec::ramdisk()).await;
    for &id in sled.disk_ids() {
        for dataset in [DatasetName::DEBUG, DatasetName::ZONE] {
            let root = sled.location(id, dataset);
            mount_tmpfs(&root.zfs_name(), &sled.real_path(&root));
        }
    }
    Layout { sled, zfs: Tmpfs, m2 }
}

macro_rules! tests {
    ($($case:ident,)*) => {$(
        #[tokio::test]
        #[ignore = "needs root: run .ci/real-disks"]
        async fn $case() {
            let Some((mut sled, [_, _])) = sled::isolated().await else {
                return;
            };
            cases::$case(&layout(&mut sled).await).await;
        }
    )*};
}
cases::all_cases!(tests);

#[tokio::test(start_paused = true)]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_paused_clock_waits_for_the_mount_table() {
    let Some((mut sled, [id, _])) = sled::isolated().await else { return };
    let Layout { sled, .. } = layout(&mut sled).await;
    let consumer = sled.registry().consumer("test");
    let debug = sled.dataset_dir(id, DatasetName::DEBUG);
    for _ in 0..100 {
        let located = timeout(sled::PATIENCE, consumer.locate(&debug)).await;
        assert_eq!(located.unwrap().unwrap().disk(), id);
    }
    let _proof = sled::proof(&sled.expunge(id).await).await;
}
