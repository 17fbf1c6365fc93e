//! An async file has no `std::io::Read`, which would block the runtime.

use std::io;
use std::io::Read;

use disk_lease::LeasedFile;

fn unpack(_archive: impl Read) {}

async fn extract(file: LeasedFile<'_>) -> io::Result<()> {
    unpack(file);
    Ok(())
}

fn main() {}
