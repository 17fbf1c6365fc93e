//! Retracting a claim consumes it.

use std::io;

use disk_lease::{Claim, Lease};

fn stop(root: Claim) -> io::Result<Lease> {
    let for_logs = root.lend("zone-bundles")?;
    root.retract();
    Ok(for_logs)
}

fn main() {}
