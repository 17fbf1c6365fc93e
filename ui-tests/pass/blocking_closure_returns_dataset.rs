//! A closure's lease ends when it returns, so a dataset cannot be its result.

use std::io;

use disk_lease::{DatasetName, ManagedDisk};

async fn find(disk: ManagedDisk<'_>) -> io::Result<()> {
    let task = disk.spawn_blocking(|disk| {
        let debug = disk.dataset(DatasetName::DEBUG);
        debug.ok().map(|debug| debug.location())
    });
    println!("{:?}", task.await?);
    Ok(())
}

fn main() {}
