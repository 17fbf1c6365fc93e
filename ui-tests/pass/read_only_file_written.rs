//! A file that was opened for reading cannot be written.

use std::io;

use disk_lease::LeasedPath;
use tokio::io::AsyncWriteExt;

async fn upload(bundle: LeasedPath<'_>) -> io::Result<()> {
    let mut file = bundle.open_read_write().await?;
    file.write_all(b"chunk").await?;
    Ok(file.close().await?)
}

fn main() {}
