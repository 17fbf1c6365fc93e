//! What outlives this process needs a claim that has begun.

use std::io;

use disk_lease::{Claim, Dataset};

fn keep_with_zone(_claim: Claim) {}

fn start(root: Dataset<'_>) -> io::Result<()> {
    keep_with_zone(root.prepare_claim("oxz_ntp")?.begin());
    Ok(())
}

fn main() {}
