//! A path is a leased argument, so that the command holds its disk.

use std::io;

use disk_lease::LeasedPath;

async fn savecore(dir: LeasedPath<'_>) -> io::Result<()> {
    dir.disk().command("savecore").leased_arg(&dir).output().await?;
    Ok(())
}

fn main() {}
