//! Going back up the chain leads to the same lease, and not to a new one.

use std::io;

use disk_lease::{DatasetName, Lease, Location};

async fn check_zones(lease: Lease, log: &Location) -> io::Result<bool> {
    let debug = lease.disk().path(log)?.disk().dataset(DatasetName::DEBUG)?;
    let zones = debug.disk().lease().disk().dataset(DatasetName::ZONE)?;
    Ok(zones.root().try_exists().await?)
}

fn main() {}
