//! An export's closure only borrows the proof.

use std::io;

use disk_lease::Relinquished;

async fn tear_down(proof: Relinquished) -> io::Result<()> {
    let mut exported = Vec::new();
    let export = proof.export(async |proof| {
        exported.push(proof);
        Ok(())
    });
    export.await?
}

fn main() {}
