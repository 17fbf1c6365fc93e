//! An encoder that wraps a file keeps it open.

use std::io;
use std::io::Write;

use disk_lease::{Lease, Location};
use flate2::write::GzEncoder;

fn compress(lease: Lease, archive: &Location) -> io::Result<()> {
    let file = lease.disk().blocking().path(archive)?.create()?;
    let mut gz = GzEncoder::new(file, Default::default());
    gz.write_all(b"a log")?;
    gz.finish()?.close()?;
    lease.release();
    Ok(())
}

fn main() {}
