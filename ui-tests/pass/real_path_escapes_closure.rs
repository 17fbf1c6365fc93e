//! A real path is held only until its closure returns.

use disk_lease::{LeasedPath, Result};

async fn size(log: LeasedPath<'_>) -> Result<Option<u64>> {
    let metadata = log.with_real_path(|real| real.metadata()).await?;
    Ok(metadata.ok().map(|metadata| metadata.len()))
}

fn main() {}
