//! A claim's path is checked against the mounts, which takes time and can fail.

use camino::Utf8Path;
use disk_lease::{Claim, Result};

fn boot_zone(_root: &Utf8Path) {}

async fn start(claim: &Claim) -> Result<()> {
    boot_zone(claim.path());
    Ok(())
}

fn main() {}
