//! Retracting a claim consumes it.

use std::io;

use disk_lease::{Claim, Lease};

fn stop(root: Claim) -> io::Result<Lease> {
    root.retract();
    let for_logs = root.lend("zone-bundles")?;
    Ok(for_logs)
}

fn main() {}
