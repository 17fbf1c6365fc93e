//! A read-only file cannot change its length, even when it is owned.

use std::io;

use disk_lease::LeasedPath;

async fn truncate(log: LeasedPath<'_>) -> io::Result<()> {
    let file = log.open_read_write().await?.into_owned()?;
    Ok(file.set_len(0).await?)
}

fn main() {}
