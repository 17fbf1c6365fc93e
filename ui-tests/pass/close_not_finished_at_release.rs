//! A file is not closed until `close` has been awaited.

use std::io;

use disk_lease::{Lease, Location};

async fn touch(lease: Lease, marker: &Location) -> io::Result<()> {
    let closing = lease.disk().path(marker)?.create().await?.close();
    closing.await?;
    lease.release();
    Ok(())
}

fn main() {}
