//! A path cannot be used once its lease is released.

use std::io;

use disk_lease::{DatasetName, Lease};

async fn write_bundle(lease: Lease) -> io::Result<()> {
    let path = lease.disk().dataset(DatasetName::DEBUG)?.join("bundle.zip")?;
    path.write(b"bytes").await?;
    lease.release();
    Ok(())
}

fn main() {}
