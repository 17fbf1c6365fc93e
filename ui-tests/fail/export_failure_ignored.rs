//! One `?` passes on only the registry's error. The export's needs a second.

#![deny(unused_must_use)]

use std::io;

use disk_lease::Relinquished;

async fn zpool_export(_proof: &Relinquished) -> io::Result<()> {
    Ok(())
}

async fn tear_down(proof: Relinquished) -> io::Result<()> {
    proof.export(zpool_export).await?;
    Ok(())
}

fn main() {}
