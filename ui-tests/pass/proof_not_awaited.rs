//! Asking for a disk back is no proof that it came back.

use std::io;

use disk_lease::{Release, Relinquished};

fn export(_proof: &Relinquished) {}

async fn tear_down(release: Release) -> io::Result<()> {
    export(&release.relinquished().await?);
    Ok(())
}

fn main() {}
