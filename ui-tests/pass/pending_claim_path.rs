//! Dropping a pending claim lets go, so it gives no path to start a zone on.

use camino::Utf8Path;
use disk_lease::{PendingClaim, Result};

fn boot_zone(_root: &Utf8Path) {}

async fn start(claim: PendingClaim) -> Result<()> {
    let claim = claim.begin();
    boot_zone(claim.path().await?);
    Ok(())
}

fn main() {}
