//! Committing consumes the staged file, so what is in place stays whole.

use std::io;

use disk_lease::LeasedPath;
use tokio::io::AsyncWriteExt;

async fn store(artifact: LeasedPath<'_>) -> io::Result<()> {
    let mut staged = artifact.stage().await?;
    staged.write_all(b"header").await?;
    staged.write_all(b"body").await?;
    staged.commit().await?;
    Ok(())
}

fn main() {}
