//! A struct cannot borrow from itself. It keeps the lease and a location.

use std::io;

use disk_lease::{DatasetName, Lease, Location};

struct Collector {
    lease: Lease,
    logs: Location,
}

fn start(lease: Lease) -> io::Result<Collector> {
    let logs = lease.disk().dataset(DatasetName::DEBUG)?.join("logs")?;
    let logs = logs.location();
    Ok(Collector { lease, logs })
}

fn main() {}
