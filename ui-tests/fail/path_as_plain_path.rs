//! A plain path carries no lease, so only a claim gives one.

use std::io;
use std::path::Path;

use disk_lease::LeasedPath;

fn install_zone(_root: impl AsRef<Path>) {}

fn install(root: LeasedPath<'_>) -> io::Result<()> {
    install_zone(&root);
    Ok(())
}

fn main() {}
