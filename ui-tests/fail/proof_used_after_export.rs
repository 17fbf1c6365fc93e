//! An export spends its proof.

use std::io;

use disk_lease::{PoolName, Relinquished};

async fn zpool_export(_proof: &Relinquished) -> io::Result<()> {
    Ok(())
}

async fn tear_down(proof: Relinquished) -> io::Result<PoolName> {
    proof.export(zpool_export).await??;
    let pool = proof.pool();
    Ok(pool)
}

fn main() {}
