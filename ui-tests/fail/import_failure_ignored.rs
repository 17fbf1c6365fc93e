//! One `?` passes on only the registry's error. The import's needs a second.

#![deny(unused_must_use)]

use std::io;

use disk_lease::{DiskSpec, Registry};

async fn zpool_import() -> io::Result<()> {
    Ok(())
}

async fn manage(registry: &Registry, disk: DiskSpec) -> io::Result<()> {
    registry.import(disk, zpool_import).await?;
    Ok(())
}

fn main() {}
