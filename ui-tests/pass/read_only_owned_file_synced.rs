//! A read-only file stays read-only when it is owned.

use std::io;

use disk_lease::LeasedPath;

async fn sync(bundle: LeasedPath<'_>) -> io::Result<()> {
    let file = bundle.open_read_write().await?.into_owned()?;
    Ok(file.sync_all().await?)
}

fn main() {}
