//! A volume has a ZFS name, and no path.

use disk_lease::{Claim, Pathless};

fn device(volume: &Claim<Pathless>) -> String {
    format!("/dev/zvol/rdsk/{}", volume.path())
}

fn main() {}
