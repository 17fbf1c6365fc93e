//! A task can outlive its spawner, so a lease moves in and not the path.

use std::io;

use disk_lease::LeasedPath;

fn remove_later(path: LeasedPath<'_>) -> io::Result<()> {
    let (lease, at) = (path.disk().lease().lend("cleanup")?, path.location());
    tokio::spawn(async move { lease.disk().path(&at)?.remove_file().await });
    Ok(())
}

fn main() {}
