//! A command needs the lease of its working directory.

use std::io;

use disk_lease::{Lease, Location};

async fn unpack(m2: &Lease, u2: Lease, dir: &Location) -> io::Result<()> {
    let dir = u2.disk().path(dir)?;
    let command = m2.disk().command("tar").current_dir(&dir);
    command.output().await?;
    u2.release();
    Ok(())
}

fn main() {}
