//! An export spends its proof.

use std::io;

use disk_lease::{PoolName, Relinquished};

async fn zpool_export(_proof: &Relinquished) -> io::Result<()> {
    Ok(())
}

async fn tear_down(proof: Relinquished) -> io::Result<PoolName> {
    let pool = proof.pool();
    proof.export(zpool_export).await??;
    Ok(pool)
}

fn main() {}
