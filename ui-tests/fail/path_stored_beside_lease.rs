//! A struct cannot borrow from itself. It keeps the lease and a location.

use std::io;

use disk_lease::{DatasetName, Lease, LeasedPath};

struct Collector {
    lease: Lease,
    logs: LeasedPath<'static>,
}

fn start(lease: Lease) -> io::Result<Collector> {
    let logs = lease.disk().dataset(DatasetName::DEBUG)?.join("logs")?;
    Ok(Collector { lease, logs })
}

fn main() {}
