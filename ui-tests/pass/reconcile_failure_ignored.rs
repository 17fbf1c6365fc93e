//! A claim stands if its zone cannot be looked up, so the caller must hear why.

#![deny(unused_must_use)]

use std::io;

use disk_lease::{Claim, Consumer};

async fn is_zone_listed(_claim: &Claim) -> io::Result<bool> {
    Ok(false)
}

async fn clean_up(probes: &Consumer) -> io::Result<()> {
    probes.reconcile_claims(is_zone_listed).await?;
    Ok(())
}

fn main() {}
