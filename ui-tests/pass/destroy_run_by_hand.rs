//! A withdrawal gives no proof for a destroy, since it would not keep the disk
//! held if the caller were cancelled while `zfs` ran.

use std::io;
use std::time::Duration;

use disk_lease::{DatasetName, DiskId, Registry, Withdrawn};

async fn destroy(_proof: &Withdrawn) -> io::Result<()> {
    Ok(())
}

async fn delete(registry: Registry, disk: DiskId) -> io::Result<()> {
    let (name, timeout) = (DatasetName::DEBUG, Duration::from_secs(5));
    let report =
        registry.withdraw_dataset(disk, name.clone())?.withdrawn().await?;
    println!("the audit of {name} {report}; waiting up to {timeout:?}");
    registry.destroy_dataset(disk, name, timeout, destroy).await?
}

fn main() {}
