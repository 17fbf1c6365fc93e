//! A proof for one dataset says nothing about the rest of its disk.

use std::io;

use disk_lease::{Release, Relinquished, Withdrawn};

fn export(_proof: &Relinquished) {}

async fn tear_down(debug: Withdrawn, disk: Release) -> io::Result<()> {
    println!("{} of {} is unused", debug.dataset(), disk.pool());
    export(&disk.relinquished().await?);
    Ok(())
}

fn main() {}
