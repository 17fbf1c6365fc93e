//! A `std::fs::File` carries no lease. Blocking code gets a leased file.

use std::io;

use disk_lease::LeasedFile;

async fn read(file: LeasedFile<'_>) -> io::Result<String> {
    io::read_to_string(file.into_std().await)
}

fn main() {}
