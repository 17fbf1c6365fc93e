//! Lesson 7: a job that spans disks holds them in turn, or together.
//!
//! - `lease_each` holds one at a time, so slow work on one delays no other.
//! - `Leases` takes each disk when it is first used, and keeps them all.

use std::io;

use disk_lease::DatasetName;
use disk_lease::testing::TestSled;

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(3).await;
    let ids = sled.disk_ids();
    let consumer = sled.registry().consumer("debug-collector");

    let mut logs = Vec::new();
    for lease in consumer.lease_each(DatasetName::DEBUG) {
        let log = lease.dataset().join("log")?;
        log.write("a log").await?;
        // The path ends with this disk's turn, and its location does not.
        logs.push(log.location());

        // A disk whose turn has not come is free to leave, and is skipped.
        if lease.disk_id() == ids[0] {
            drop(sled.expunge(ids[2]).await.relinquished().await?);
        }
    }
    assert_eq!(logs.len(), 2);

    // A copy needs two disks at once. A path from outside finds its own.
    let leases = consumer.leases();
    let from = leases.locate(sled.real_path(&logs[0])).await?;
    let to = leases.path(&logs[1])?.with_extension("old")?;
    let release = sled.expunge(ids[0]).await;

    // Any of its disks can ask, and the job can still finish.
    assert!(leases.is_release_requested());
    from.copy(&to).await?;
    assert_eq!(to.read().await?, b"a log");
    println!("copied {from} to {to}");

    leases.release();
    println!("{} is relinquished", release.relinquished().await?.pool());
    Ok(())
}
