//! A file with no name holds its disk too, and a task needs it owned.

use std::io;

use disk_lease::LeasedPath;

async fn spool(dir: LeasedPath<'_>) -> io::Result<()> {
    let file = dir.tempfile().await?;
    tokio::spawn(async move { file.sync_all().await });
    Ok(())
}

fn main() {}
