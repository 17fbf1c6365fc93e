//! Closing a file consumes it.

use std::io;

use disk_lease::{LeasedFile, Writable};

async fn finish(file: LeasedFile<'_, Writable>) -> io::Result<()> {
    file.sync_all().await?;
    file.close().await?;
    Ok(())
}

fn main() {}
