//! A command needs the lease of each dataset that it names.

use std::io;

use disk_lease::{DatasetName, Lease};

async fn quota(m2: &Lease, u2: Lease) -> io::Result<()> {
    let debug = u2.disk().dataset(DatasetName::DEBUG)?;
    let zfs = m2.disk().command("zfs").args(["get", "quota"]);
    let command = zfs.dataset_arg(&debug);
    u2.release();
    command.output().await?;
    Ok(())
}

fn main() {}
