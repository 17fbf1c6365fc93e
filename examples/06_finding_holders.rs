//! Lesson 6: a release that does not finish says who is in the way.
//!
//! Each holder has a name, a call site and an age. A fence cuts off leases and
//! files that will never answer. It does not override a process.

use std::io;
use std::time::Duration;

use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, Holder, ReleaseError};
use tokio::io::AsyncReadExt;

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(2).await;
    let id = sled.disk_ids()[0];

    // A client has stopped reading its download.
    let lease = sled.registry().consumer("support-bundles").lease(id)?;
    let bundle = lease.disk().dataset(DatasetName::DEBUG)?.join("bundle")?;
    bundle.write("a bundle").await?;
    let mut download = bundle.open().await?.into_owned()?;
    lease.release();

    // A command is still running.
    let lease = sled.registry().consumer("dumps").lease(id)?;
    let child = lease.disk().command("sleep").arg("60").spawn().await?;
    lease.release();

    let release = sled.expunge(id).await;
    let waited = release.relinquished_within(Duration::from_millis(50)).await;
    let Err(ReleaseError::TimedOut(blockers)) = waited else {
        panic!("the disk is held, and the wait gave {waited:?}");
    };
    let names: Vec<_> =
        blockers.holders.iter().filter_map(Holder::consumer).collect();
    assert_eq!(names, ["support-bundles", "dumps"]);
    println!("{}\n", sled.registry().inventory());

    // The download ends in an error, and never looks complete.
    release.fence();
    let cut = download.read_to_end(&mut Vec::new()).await.unwrap_err();
    println!("{cut}\n");

    let holders = release.blockers().holders;
    assert!(holders.iter().any(|holder| holder.consumer() == Some("dumps")));
    child.kill()?;

    let _proof = release.relinquished().await?;
    let inventory = sled.registry().inventory();
    assert_eq!(inventory.relinquished_through, inventory.generation);
    println!("{inventory}");
    Ok(())
}
