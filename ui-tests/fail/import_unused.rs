//! An import that is thrown away has failed before it starts.

#![deny(unused_must_use)]

use disk_lease::{DiskSpec, FactError, Registry};

fn zpool_import() {}

fn manage(registry: &Registry, disk: DiskSpec) -> Result<(), FactError> {
    registry.import(disk)?;
    zpool_import();
    Ok(())
}

fn main() {}
