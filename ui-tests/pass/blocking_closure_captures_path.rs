//! A closure has its own lease, and reaches other paths through that one.

use std::io;

use disk_lease::LeasedPath;

async fn rotate(log: LeasedPath<'_>, old: LeasedPath<'_>) -> io::Result<()> {
    let old = old.location();
    let task =
        log.spawn_blocking(move |log| log.rename(&log.disk().path(&old)?));
    Ok(task.await??)
}

fn main() {}
