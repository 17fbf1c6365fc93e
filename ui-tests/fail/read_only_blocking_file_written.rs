//! A read-only file stays read-only in blocking mode.

use std::io;
use std::io::Write;

use disk_lease::{Blocking, LeasedPath};

fn note(log: LeasedPath<'_, Blocking>) -> io::Result<()> {
    let mut file = log.open()?;
    file.write_all(b"stopping")
}

fn main() {}
