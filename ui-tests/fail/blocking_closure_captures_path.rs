//! A closure has its own lease, and reaches other paths through that one.

use std::io;

use disk_lease::LeasedPath;

async fn rotate(log: LeasedPath<'_>, old: LeasedPath<'_>) -> io::Result<()> {
    let task = log.spawn_blocking(move |log| log.rename(&old.blocking()));
    Ok(task.await??)
}

fn main() {}
