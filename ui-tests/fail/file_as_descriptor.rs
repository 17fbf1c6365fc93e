//! A descriptor could be duplicated, so a file does not give one.

use std::io;
use std::os::fd::AsFd;

use disk_lease::LeasedFile;

fn keep_open(file: LeasedFile<'_>) -> io::Result<impl Send + use<>> {
    file.as_fd().try_clone_to_owned()
}

fn main() {}
