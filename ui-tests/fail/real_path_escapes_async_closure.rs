//! A real path is held only until its async closure ends.

use disk_lease::{LeasedPath, Result};

async fn exists(log: LeasedPath<'_>) -> Result<bool> {
    Ok(log.with_real_path_async(async |real| real).await?.exists())
}

fn main() {}
