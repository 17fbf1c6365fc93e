//! A task can outlive its spawner, so a lease moves in and not the path.

use std::io;

use disk_lease::LeasedPath;

fn remove_later(path: LeasedPath<'_>) -> io::Result<()> {
    tokio::spawn(async move { path.remove_file().await });
    Ok(())
}

fn main() {}
