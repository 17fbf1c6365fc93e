//! A file that is turned into a blocking one still borrows its lease.

use disk_lease::{Lease, Location, Result};

async fn touch(lease: Lease, log: &Location) -> Result<()> {
    let file = lease.disk().path(log)?.create().await?.into_blocking();
    file.sync_all()?;
    file.close()?;
    lease.release();
    Ok(())
}

fn main() {}
