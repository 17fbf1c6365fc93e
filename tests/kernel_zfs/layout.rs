//! The tree of mounts, on ZFS.

use camino::Utf8Path;
use disk_lease::{DatasetName, DiskSpec};

#[path = "../support/layout.rs"]
mod cases;

use crate::guest::Device;
use crate::pool::Pool;
use crate::run::run;
use crate::sled;
use cases::{Layout, Zfs};

struct Kernel;

impl Zfs for Kernel {
    fn create(&self, name: &str, mount_point: &Utf8Path) {
        let mount_point = format!("mountpoint={mount_point}");
        run(&["zfs", "create", "-p", "-o", &mount_point, name]);
    }

    fn snapshot(&self, name: &str) {
        run(&["zfs", "snapshot", name]);
    }

    fn unmount(&self, name: &str, _: &Utf8Path) {
        run(&["zfs", "unmount", name]);
    }

    fn destroy_snapshot(&self, name: &str, _: &Utf8Path) {
        run(&["zfs", "destroy", name]);
    }
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn every_case_passes_as_on_the_test_sled() {
    let Some((mut sled, [first, _])) = sled::boot().await else { return };
    run(&["zfs", "create", &first.dataset(DatasetName::ZONE)]);
    let m2 = sled.add_m2().await;
    Pool::create(&sled, m2, Device(2));
    sled.add_disk(DiskSpec::ramdisk()).await;

    let layout = Layout { sled: &sled, zfs: Kernel, m2 };
    macro_rules! in_turn {
        ($($case:ident,)*) => { $(cases::$case(&layout).await;)* };
    }
    cases::all_cases!(in_turn);
}
