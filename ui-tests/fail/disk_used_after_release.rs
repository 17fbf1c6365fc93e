//! A disk cannot be used once its lease is released.

use disk_lease::Lease;

fn report(lease: Lease) {
    let disk = lease.disk();
    lease.release();
    println!("done with {}", disk.pool());
}

fn main() {}
