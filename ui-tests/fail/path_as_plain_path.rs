//! A plain path carries no lease, so it is only lent, to a closure.

use std::io;
use std::path::Path;

use disk_lease::LeasedPath;

fn old_code(_dir: impl AsRef<Path>) {}

async fn run(dir: LeasedPath<'_>) -> io::Result<()> {
    old_code(&dir);
    Ok(())
}

fn main() {}
