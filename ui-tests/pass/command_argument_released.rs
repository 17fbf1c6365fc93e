//! A command needs the lease of each path that it is given.

use std::io;

use disk_lease::{Lease, Location};

async fn savecore(m2: &Lease, u2: Lease, dir: &Location) -> io::Result<()> {
    let dir = u2.disk().path(dir)?;
    let command = m2.disk().command("savecore").leased_arg(&dir);
    command.output().await?;
    u2.release();
    Ok(())
}

fn main() {}
