//! A path cannot be used once its lease is released.

use std::io;

use disk_lease::{DatasetName, Lease};

async fn write_bundle(lease: Lease) -> io::Result<()> {
    let path = lease.disk().dataset(DatasetName::DEBUG)?.join("bundle.zip")?;
    lease.release();
    path.write(b"bytes").await?;
    Ok(())
}

fn main() {}
