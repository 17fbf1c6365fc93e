//! tokio's `spawn_blocking` carries no lease. The path's own does.

use std::io;

use disk_lease::LeasedPath;

async fn read(path: LeasedPath<'_>) -> io::Result<Vec<u8>> {
    let task = path.spawn_blocking(|path| path.read());
    Ok(task.await??)
}

fn main() {}
