//! A command holds its disk only once it has started.

use std::io;

use disk_lease::{Lease, LeasedChild};

async fn list_pools(lease: Lease) -> io::Result<LeasedChild> {
    let command = lease.disk().command("zpool").arg("list");
    lease.release();
    let child = command.spawn().await?;
    Ok(child)
}

fn main() {}
