//! Each holder has a name, so a second lease is lent and not cloned.

use std::io;

use disk_lease::Lease;

fn share(lease: Lease) -> io::Result<[Lease; 2]> {
    let second = lease.lend("zone-bundles")?;
    Ok([lease, second])
}

fn main() {}
