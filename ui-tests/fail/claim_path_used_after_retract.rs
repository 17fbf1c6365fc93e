//! A claim's real path borrows the claim.

use camino::Utf8Path;
use disk_lease::Claim;

fn halt_zone(_root: &Utf8Path) {}

fn stop(claim: Claim) {
    let root = claim.path();
    claim.retract();
    halt_zone(root);
}

fn main() {}
