//! A choice that is remembered between leases is a location.

use std::io;

use disk_lease::{Consumer, DatasetName, Location};

struct Collector {
    consumer: Consumer,
    chosen: Option<Location>,
}

fn choose(collector: &mut Collector) -> io::Result<()> {
    let lease = collector.consumer.lease_any(DatasetName::DEBUG)?;
    let debug = lease.disk().dataset(DatasetName::DEBUG)?;
    collector.chosen = Some(debug.location());
    Ok(())
}

fn main() {}
