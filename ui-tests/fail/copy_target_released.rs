//! A copy between disks needs both leases.

use std::io;

use disk_lease::{DatasetName, Lease, LeasedPath};

async fn archive(log: LeasedPath<'_>, target: Lease) -> io::Result<u64> {
    let debug = target.disk().dataset(DatasetName::DEBUG)?;
    let copying = log.copy(&debug.join("ntp.log")?);
    target.release();
    Ok(copying.await?)
}

fn main() {}
