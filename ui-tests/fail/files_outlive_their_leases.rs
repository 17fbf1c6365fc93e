//! Files gathered from several disks need leases that outlive the loop.

use std::io;

use disk_lease::{DatasetName, Lease};

async fn create_on_each(leases: Vec<Lease>) -> io::Result<usize> {
    let mut files = Vec::new();
    for lease in leases {
        let update = lease.disk().dataset(DatasetName::UPDATE)?;
        files.push(update.join("artifact")?.create_new().await?);
    }
    Ok(files.len())
}

fn main() {}
