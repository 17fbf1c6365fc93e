//! The guest itself does what the other tests rely on.

use std::fs::{self, File};

use crate::guest::{self, Device};
use crate::run::run;

#[test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
fn a_power_cut_loses_only_what_was_not_synced() {
    let Some(boot) = guest::enter_with(&[]) else { return };
    let device = Device(0).path();
    if boot == 1 {
        fs::write("/sys/module/zfs/parameters/zfs_txg_timeout", "3600")
            .unwrap();
        run(&["zpool", "create", "tank", &device]);
        fs::write("/tank/synced", "kept").unwrap();
        File::open("/tank/synced").unwrap().sync_all().unwrap();
        fs::write("/tank/unsynced", "lost").unwrap();
        guest::cut_power();
    }
    run(&["zpool", "import", "-d", &device, "tank"]);
    assert_eq!(fs::read_to_string("/tank/synced").unwrap(), "kept");
    assert!(!fs::exists("/tank/unsynced").unwrap());
}
