//! Lesson 4: blocking code gets the same chain, with std's I/O traits.
//!
//! `spawn_blocking` gives its closure a lease of its own, because nothing can
//! cancel a thread. So `flate2`, `tar` and `zip` work unchanged. Code that
//! insists on a plain path borrows one, for the length of a closure.

use std::io::{self, Write};
use std::sync::mpsc;

use disk_lease::testing::TestSled;
use disk_lease::{Blocking, DatasetName, LeasedPath};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tokio::fs;

/// These are the async methods, without `.await`.
fn compress(text: &str, to: &LeasedPath<'_, Blocking>) -> io::Result<()> {
    let mut gz = GzEncoder::new(to.stage()?, Compression::default());
    gz.write_all(text.as_bytes())?;
    Ok(gz.finish()?.commit()?)
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    let lease = sled.registry().consumer("zone-bundles").lease(id)?;
    let debug = lease.disk().dataset(DatasetName::DEBUG)?;

    // A real path is counted until its closure ends, and cannot leave it.
    // The first `?` is for the library's error, and the second for std's.
    let old = debug.join("old.log")?;
    old.with_real_path(|real| std::fs::write(real, "unported")).await??;
    let read = old.with_real_path_async(async |real| fs::read(real).await);
    assert_eq!(read.await??, b"unported");

    let archive = debug.join("log.gz")?;
    let (log, slow_source) = mpsc::channel();
    let task = archive.spawn_blocking(move |archive| {
        compress(slow_source.recv().map_err(io::Error::other)?, &archive)?;
        io::read_to_string(GzDecoder::new(archive.open()?))
    });

    // The caller lets go, and the closure still holds the disk.
    lease.release();
    let release = sled.expunge(id).await;
    assert_eq!(release.blockers().holders.len(), 1);
    println!("{}", release.blockers());

    log.send("a log").map_err(io::Error::other)?;
    assert_eq!(task.await??, "a log");
    println!("{} is relinquished", release.relinquished().await?.pool());
    Ok(())
}
