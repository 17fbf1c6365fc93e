//! A proof for one dataset says nothing about the rest of its disk.

use std::io;

use disk_lease::{Release, Relinquished, Withdrawal};

fn export(_proof: &Relinquished) {}

async fn tear_down(debug: Withdrawal, disk: Release) -> io::Result<()> {
    let debug = debug.withdrawn().await?;
    println!("{} of {} is unused", debug.dataset(), disk.pool());
    export(&debug);
    Ok(())
}

fn main() {}
