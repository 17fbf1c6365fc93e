//! A proof that is thrown away keeps nothing out of use.

#![deny(unused_must_use)]

use disk_lease::{Release, ReleaseError, Withdrawal};

async fn wait(debug: Withdrawal, disk: Release) -> Result<(), ReleaseError> {
    debug.withdrawn().await?;
    disk.relinquished().await?;
    println!("tearing down {}", disk.pool());
    Ok(())
}

fn main() {}
