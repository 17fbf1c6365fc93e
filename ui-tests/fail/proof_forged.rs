//! Only the registry makes a `Relinquished`.

use std::io;

use disk_lease::{Release, Relinquished};

fn export(_proof: Relinquished) {}

async fn tear_down(release: Release) -> io::Result<()> {
    println!("exporting {}", release.pool());
    export(Relinquished {});
    Ok(())
}

fn main() {}
