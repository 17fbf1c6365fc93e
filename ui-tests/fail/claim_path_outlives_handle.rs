//! A claim with no handle can be reconciled away, so its path needs the handle.

use camino::Utf8Path;
use disk_lease::{Consumer, Result};

fn install_zone(_root: &Utf8Path) {}

async fn start(zones: &Consumer) -> Result<()> {
    let root = zones.prepare_zone_claim("oxz_ntp")?.begin().path().await?;
    install_zone(root);
    Ok(())
}

fn main() {}
