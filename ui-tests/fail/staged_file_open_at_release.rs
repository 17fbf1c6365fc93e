//! A staged file holds its disk until it is committed or dropped.

use std::io;

use disk_lease::{Lease, Location};
use tokio::io::AsyncWriteExt;

async fn store(lease: Lease, artifact: &Location) -> io::Result<()> {
    let mut staged = lease.disk().path(artifact)?.stage().await?;
    staged.write_all(b"bytes").await?;
    lease.release();
    Ok(())
}

fn main() {}
