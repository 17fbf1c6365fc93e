//! A disk cannot be used once its lease is released.

use disk_lease::Lease;

fn report(lease: Lease) {
    let disk = lease.disk();
    println!("done with {}", disk.pool());
    lease.release();
}

fn main() {}
