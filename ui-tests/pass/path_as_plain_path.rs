//! A plain path carries no lease, so it is only lent, to a closure.

use std::io;
use std::path::Path;

use disk_lease::LeasedPath;

fn old_code(_dir: impl AsRef<Path>) {}

async fn run(dir: LeasedPath<'_>) -> io::Result<()> {
    dir.with_real_path(|real| old_code(real)).await?;
    Ok(())
}

fn main() {}
