//! Async code takes async paths, so it cannot block by accident.

use std::io;

use disk_lease::{LeasedPath, Location, ManagedDisk};

async fn read(ledger: LeasedPath<'_>) -> io::Result<Vec<u8>> {
    Ok(ledger.read().await?)
}

async fn load(disk: ManagedDisk<'_>, ledger: &Location) -> io::Result<Vec<u8>> {
    read(disk.blocking().path(ledger)?).await
}

fn main() {}
