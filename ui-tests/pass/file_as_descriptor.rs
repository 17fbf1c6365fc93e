//! A descriptor could be duplicated, so a file does not give one.

use std::io;

use disk_lease::LeasedFile;

fn keep_open(file: LeasedFile<'_>) -> io::Result<impl Send + use<>> {
    Ok(file.into_owned()?)
}

fn main() {}
