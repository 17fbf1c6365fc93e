//! What outlives this process needs a claim that has begun.

use std::io;

use disk_lease::{Claim, Consumer};

fn keep_with_zone(_claim: Claim) {}

fn start(zones: &Consumer) -> io::Result<()> {
    keep_with_zone(zones.prepare_zone_claim("oxz_ntp")?.begin());
    Ok(())
}

fn main() {}
