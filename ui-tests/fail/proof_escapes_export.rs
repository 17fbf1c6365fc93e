//! An export's closure only borrows the proof.

use std::io;
use std::sync::mpsc;

use disk_lease::Relinquished;

async fn tear_down(proof: Relinquished) -> io::Result<()> {
    let (exported, _log) = mpsc::channel();
    let export = proof.export(async move |proof| {
        _ = exported.send(proof);
        Ok(())
    });
    export.await?
}

fn main() {}
