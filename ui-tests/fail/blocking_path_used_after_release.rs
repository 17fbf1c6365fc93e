//! A path in blocking mode borrows the same lease.

use std::io;

use disk_lease::{Lease, Location};

fn read(lease: Lease, ledger: &Location) -> io::Result<Vec<u8>> {
    let path = lease.disk().path(ledger)?.blocking();
    lease.release();
    Ok(path.read()?)
}

fn main() {}
