//! A listing yields leased paths, so it needs the lease until it is finished.

use std::io;

use disk_lease::{Lease, Location};

async fn remove_logs(lease: Lease, logs: &Location) -> io::Result<()> {
    let entries = lease.disk().path(logs)?.read_dir().await?;
    lease.release();
    for entry in entries {
        entry?.path().remove_file().await?;
    }
    Ok(())
}

fn main() {}
