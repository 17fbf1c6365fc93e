//! A claim is gathered whole before it begins, so a refusal strands nothing.

use disk_lease::{Claim, Location, PendingClaim, Result};

fn start(root: PendingClaim, zvol: &Location) -> Result<Claim> {
    root.begin().with_volume(zvol)
}

fn main() {}
