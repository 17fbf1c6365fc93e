//! A file that is never used again is still open until it is dropped.

use std::io;

use disk_lease::{Lease, Location};
use tokio::io::AsyncWriteExt;

async fn write_bundle(lease: Lease, bundle: &Location) -> io::Result<()> {
    let mut file = lease.disk().path(bundle)?.create().await?;
    file.write_all(b"bytes").await?;
    file.close().await?;
    lease.release();
    Ok(())
}

fn main() {}
