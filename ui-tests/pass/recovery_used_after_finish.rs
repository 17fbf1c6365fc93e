//! Once recovery is finished, a proof may be out, so no survivor can be added.

use disk_lease::{Claim, Consumer, Location, Recovery, Result};

fn recover(
    recovery: Recovery,
    zones: &Consumer,
    root: &Location,
) -> Result<Claim> {
    let claim = recovery.claim(zones, "oxz_ntp", root, &[])?;
    recovery.finish();
    Ok(claim)
}

fn main() {}
