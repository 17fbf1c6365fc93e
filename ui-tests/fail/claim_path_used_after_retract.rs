//! A claim's real path borrows the claim.

use std::io;

use camino::Utf8Path;
use disk_lease::Claim;

fn halt_zone(_root: &Utf8Path) {}

fn stop(claim: Claim) -> io::Result<()> {
    let root = claim.path()?;
    claim.retract();
    halt_zone(root);
    Ok(())
}

fn main() {}
