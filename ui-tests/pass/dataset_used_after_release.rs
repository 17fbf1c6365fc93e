//! A dataset cannot be used once its lease is released.

use std::io;

use disk_lease::{DatasetName, Lease};

async fn write_log(lease: Lease) -> io::Result<()> {
    let debug = lease.disk().dataset(DatasetName::DEBUG)?;
    debug.join("log")?.write("stopping").await?;
    lease.release();
    Ok(())
}

fn main() {}
