//! An operation that is never awaited does nothing.

#![deny(unused_must_use)]

use std::io;

use disk_lease::LeasedPath;

async fn save(ledger: LeasedPath<'_>) -> io::Result<()> {
    ledger.replace("{}");
    Ok(())
}

fn main() {}
