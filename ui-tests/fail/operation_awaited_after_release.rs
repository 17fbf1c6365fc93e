//! An operation starts when it is awaited, so it needs the lease until then.

use std::io;

use disk_lease::{Lease, Location};

async fn save(lease: Lease, ledger: &Location) -> io::Result<()> {
    let saving = lease.disk().path(ledger)?.replace("{}");
    lease.release();
    saving.await?;
    Ok(())
}

fn main() {}
