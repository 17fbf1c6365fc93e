//! A claim's real path borrows the claim.

use camino::Utf8Path;
use disk_lease::{Claim, Result};

fn halt_zone(_root: &Utf8Path) {}

async fn stop(claim: Claim) -> Result<()> {
    let root = claim.path().await?;
    halt_zone(root);
    claim.retract();
    Ok(())
}

fn main() {}
