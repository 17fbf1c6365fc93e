//! A file is not committed until `commit` has been awaited.

use std::io;

use disk_lease::{Lease, Location};

async fn clear(lease: Lease, ledger: &Location) -> io::Result<()> {
    let committing = lease.disk().path(ledger)?.stage().await?.commit();
    committing.await?;
    lease.release();
    Ok(())
}

fn main() {}
