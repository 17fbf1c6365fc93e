//! Dropping a pending claim lets go, so it gives no path to start a zone on.

use camino::Utf8Path;
use disk_lease::PendingClaim;

fn boot_zone(_root: &Utf8Path) {}

fn start(claim: PendingClaim) {
    boot_zone(claim.path());
}

fn main() {}
