//! Releasing a lease consumes it.

use disk_lease::Lease;

async fn stop_when_asked(lease: Lease) {
    lease.release_requested().await;
    lease.release();
    println!("letting go of {}", lease.disk_id());
}

fn main() {}
