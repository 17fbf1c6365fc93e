//! An export outlasts a caller that stops waiting, so its closure cannot borrow.

use std::io;

use disk_lease::Relinquished;

async fn zpool(_arguments: &[&str]) -> io::Result<()> {
    Ok(())
}

async fn tear_down(proof: Relinquished) -> io::Result<()> {
    let pool = proof.pool().to_string();
    proof.export(async move |_| zpool(&["export", &pool]).await).await?
}

fn main() {}
