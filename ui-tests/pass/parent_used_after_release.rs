//! A path found from a foreign one borrows the lease, and so does its parent.

use std::io;

use disk_lease::Lease;

async fn sync_log_dir(lease: Lease, log: &str) -> io::Result<()> {
    let dir = lease.disk().locate(log).await?.parent();
    if let Some(dir) = dir {
        dir.sync_dir().await?;
    }
    lease.release();
    Ok(())
}

fn main() {}
