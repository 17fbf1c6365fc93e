//! What a walk finds can be kept past the lease only as locations.

use std::io;

use disk_lease::{Lease, Location};

async fn list_logs(lease: Lease, logs: &Location) -> io::Result<()> {
    let mut found = Vec::new();
    for entry in lease.disk().path(logs)?.walk().await? {
        found.push(entry?.path());
    }
    lease.release();
    println!("{found:?}");
    Ok(())
}

fn main() {}
