//! A reader keeps its file open, so it cannot outlive the closure's lease.

use std::io;
use std::io::{BufRead, BufReader};

use disk_lease::OwnedFile;

async fn lines(file: OwnedFile) -> io::Result<usize> {
    let task = file.spawn_blocking(|file| BufReader::new(file).lines().count());
    Ok(task.await?)
}

fn main() {}
