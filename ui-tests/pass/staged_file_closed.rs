//! A staged file has no `close`, which would seem to save it and would not.

use std::io;

use disk_lease::LeasedPath;
use tokio::io::AsyncWriteExt;

async fn store(artifact: LeasedPath<'_>) -> io::Result<()> {
    let mut staged = artifact.stage().await?;
    staged.write_all(b"bytes").await?;
    staged.commit().await?;
    Ok(())
}

fn main() {}
