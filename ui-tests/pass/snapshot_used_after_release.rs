//! A snapshot of a nested dataset is under the same lease as the rest.

use std::io;

use disk_lease::{DatasetName, Lease};

async fn read_log(lease: Lease) -> io::Result<String> {
    let zone = lease.disk().dataset(DatasetName::ZONE)?.nested("oxz_ntp")?;
    let log = zone.snapshot("bundle")?.join("root/var/log/ntp.log")?;
    Ok(log.read_to_string().await?)
}

fn main() {}
