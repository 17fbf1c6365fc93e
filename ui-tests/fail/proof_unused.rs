//! A proof that is thrown away keeps nothing out of use.

#![deny(unused_must_use)]

use disk_lease::{Release, ReleaseError};

async fn wait(disk: Release) -> Result<(), ReleaseError> {
    disk.relinquished().await?;
    println!("tearing down {}", disk.pool());
    Ok(())
}

fn main() {}
