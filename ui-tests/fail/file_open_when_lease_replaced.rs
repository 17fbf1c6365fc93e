//! Choosing another disk drops the old lease, so its files must be closed.

use std::io;

use disk_lease::{DatasetName, Lease};

async fn choose_again(mut lease: Lease, next: Lease) -> io::Result<Lease> {
    let debug = lease.disk().dataset(DatasetName::DEBUG)?;
    let log = debug.join("log")?.append().await?;
    log.sync_all().await?;
    lease = next;
    Ok(lease)
}

fn main() {}
