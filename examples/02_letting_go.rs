//! Lesson 2: a holder is asked to let go, and answers by dropping its lease.
//!
//! Once the owner wants a disk back, nobody gets a new lease on it. Those who
//! have one can still use the disk, to stop cleanly.

use std::io;

use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, ErrorKind, Lease};

async fn keep_a_log(lease: Lease) -> io::Result<()> {
    let log = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;

    // This stands for work that has no end of its own.
    let work = std::future::pending::<()>();
    let stopped = lease.run_until_release_requested(work).await.unwrap_err();
    println!("{stopped}");

    log.write("stopped cleanly").await?;
    lease.release();
    Ok(())
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    let consumer = sled.registry().consumer("logger");
    let lease = consumer.lease(id)?;

    // Asking waits for nobody, and turns newcomers away at once.
    let release = sled.expunge(id).await;
    assert_eq!(consumer.lease(id).unwrap_err().kind(), ErrorKind::Releasing);

    let (logged, proof) =
        tokio::join!(keep_a_log(lease), release.relinquished());
    logged?;
    println!("{} is relinquished", proof?.pool());

    // Only a test looks behind the API like this.
    let log = sled.dataset_dir(id, DatasetName::DEBUG).join("log");
    assert_eq!(std::fs::read_to_string(log)?, "stopped cleanly");
    Ok(())
}
