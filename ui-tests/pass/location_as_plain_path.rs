//! A location holds no disk, so it is usable only through a lease or a claim.

use std::io;
use std::path::Path;

use disk_lease::{Claim, Consumer, Location};

fn install_zone(_root: impl AsRef<Path>) {}

async fn install(consumer: &Consumer, root: &Location) -> io::Result<Claim> {
    let claim = consumer.prepare_claim("oxz_ntp", root)?.begin();
    install_zone(claim.path().await?);
    Ok(claim)
}

fn main() {}
