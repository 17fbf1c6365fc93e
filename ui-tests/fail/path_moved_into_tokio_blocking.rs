//! tokio's `spawn_blocking` carries no lease. The path's own does.

use std::io;

use disk_lease::LeasedPath;

async fn read(path: LeasedPath<'_>) -> io::Result<Vec<u8>> {
    let task = tokio::task::spawn_blocking(move || path.blocking().read());
    Ok(task.await??)
}

fn main() {}
