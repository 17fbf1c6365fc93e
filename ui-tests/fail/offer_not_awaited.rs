//! An offer that is not awaited offers nothing.

#![deny(unused_must_use)]

use disk_lease::{DatasetName, DiskId, FactError, Registry};

async fn offer(registry: &Registry, m2s: [DiskId; 2]) -> Result<(), FactError> {
    registry.offer_datasets(m2s, [DatasetName::CONFIG]);
    registry.offer_dataset(m2s[0], DatasetName::INSTALL);
    Ok(())
}

fn main() {}
