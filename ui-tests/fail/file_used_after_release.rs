//! A file cannot be used once its lease is released.

use std::io;

use disk_lease::{Lease, Location};
use tokio::io::AsyncWriteExt;

async fn upload(lease: Lease, bundle: &Location) -> io::Result<()> {
    let mut file = lease.disk().path(bundle)?.open_read_write().await?;
    lease.release();
    file.write_all(b"chunk").await?;
    file.close().await?;
    Ok(())
}

fn main() {}
