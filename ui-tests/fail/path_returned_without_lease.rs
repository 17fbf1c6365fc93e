//! A path cannot leave the function that holds its lease. A location can.

use std::io;

use disk_lease::{Consumer, DatasetName, LeasedPath};

fn choose(consumer: &Consumer) -> io::Result<LeasedPath<'_>> {
    let lease = consumer.lease_any(DatasetName::DEBUG)?;
    let path = lease.disk().dataset(DatasetName::DEBUG)?.join("logs")?;
    Ok(path)
}

fn main() {}
