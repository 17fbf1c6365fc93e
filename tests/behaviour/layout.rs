//! The tree of mounts, on the test sled.

use camino::Utf8Path;
use disk_lease::DiskSpec;
use disk_lease::testing::{TestPools, TestSled};

#[path = "../support/layout.rs"]
mod cases;

use cases::{Layout, Zfs};

struct Simulated<'a>(&'a TestPools);

impl Zfs for Simulated<'_> {
    fn create(&self, name: &str, mount_point: &Utf8Path) {
        self.0.create_at(name, mount_point).unwrap();
    }

    fn snapshot(&self, name: &str) {
        self.0.snapshot(name).unwrap();
    }

    fn unmount(&self, name: &str, _: &Utf8Path) {
        self.0.unmount(name).unwrap();
    }

    fn destroy_snapshot(&self, name: &str, _: &Utf8Path) {
        self.0.destroy(name).unwrap();
    }
}

macro_rules! tests {
    ($($case:ident,)*) => {$(
        #[tokio::test]
        async fn $case() {
            let mut sled = TestSled::new(2).await;
            let m2 = sled.add_m2().await;
            sled.add_disk(DiskSpec::ramdisk()).await;
            let zfs = Simulated(sled.pools());
            cases::$case(&Layout { sled: &sled, zfs, m2 }).await;
        }
    )*};
}
cases::all_cases!(tests);
