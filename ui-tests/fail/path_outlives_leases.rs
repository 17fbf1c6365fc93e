//! A path from `Leases` borrows them all.

use disk_lease::{Leases, Location, Result};

async fn read(leases: Leases, log: &Location) -> Result<Vec<u8>> {
    let log = leases.path(log)?;
    leases.release();
    let bytes = log.read().await?;
    Ok(bytes)
}

fn main() {}
