//! A claim is gathered whole before it begins, so a refusal strands nothing.

use disk_lease::{Claim, DatasetName, ManagedDisk, PendingClaim, Result};

fn start(root: PendingClaim, disk: ManagedDisk<'_>) -> Result<Claim> {
    let zvol = DatasetName::LOCAL_STORAGE.child("vol")?;
    root.begin().with_volume(disk, zvol)
}

fn main() {}
