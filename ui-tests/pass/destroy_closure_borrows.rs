//! A destroy outlasts a caller that stops waiting, so its closure cannot borrow.

use std::io;
use std::time::Duration;

use disk_lease::{DatasetName, DiskId, Registry};

async fn zfs_destroy(_flags: &str, _name: String) -> io::Result<()> {
    Ok(())
}

async fn delete(registry: &Registry, id: DiskId) -> io::Result<()> {
    let (name, wait) = (DatasetName::DEBUG, Duration::ZERO);
    let flags = String::from("-r");
    registry
        .destroy_dataset(id, name, wait, async move |proof| {
            zfs_destroy(&flags, proof.zfs_name()).await
        })
        .await?
}

fn main() {}
