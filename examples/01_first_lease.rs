//! Lesson 1: every file is reached through a lease on its disk.
//!
//! The chain runs lease → disk → dataset → path → file. Each link borrows the
//! lease, so the compiler knows when the disk is no longer in use.

use std::io;

use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, ErrorKind};
use tokio::io::AsyncWriteExt;

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    let consumer = sled.registry().consumer("support-bundles");

    let lease = consumer.lease(id)?;
    let debug = lease.disk().dataset(DatasetName::DEBUG)?;
    let path = debug.join("bundle.zip")?;

    let mut file = path.create().await?;
    file.write_all(b"a bundle").await?;
    // Delete this line, and `lease.release()` below does not compile.
    file.close().await?;

    assert_eq!(path.read().await?, b"a bundle");
    println!("wrote {path}");

    // No path leads out of its dataset.
    let escape = debug.join("../zone").unwrap_err();
    assert_eq!(escape.kind(), ErrorKind::PathEscapes);

    // From here, any use of `debug` or `path` does not compile.
    lease.release();

    let proof = sled.expunge(id).await.relinquished().await?;
    assert_eq!(proof.disk_id(), id);
    println!("{} is relinquished", proof.pool());
    Ok(())
}
