//! An import outlasts a caller that stops waiting, so its closure cannot borrow.

use std::io;

use disk_lease::{DiskSpec, Registry};

async fn zpool_import(_device: &str) -> io::Result<()> {
    Ok(())
}

async fn manage(registry: &Registry, disk: DiskSpec) -> io::Result<()> {
    let device = String::from("/dev/dsk/c1t0d0s0");
    registry.import(disk, async move || zpool_import(&device).await).await?
}

fn main() {}
