//! Lesson 3: a path borrows, so a task or a struct keeps something else.
//!
//! - A `Lease` holds the disk, and gives paths wherever it is moved.
//! - An `OwnedFile` holds the disk for one open file.
//! - A `Location` holds nothing, and is usable again through a lease.

use std::io;

use disk_lease::testing::TestSled;
use disk_lease::{Consumer, DatasetName, Location, OwnedFile};
use tokio::io::AsyncReadExt;

/// This can live for ever, and delays no release.
struct BundleStore {
    consumer: Consumer,
    bundle: Location,
}

impl BundleStore {
    async fn upload(&self, bytes: &'static str) -> io::Result<()> {
        let lease = self.consumer.lease(self.bundle.disk())?;
        let bundle = self.bundle.clone();
        // The lease moves into the task, and the path is made there.
        let task = tokio::spawn(async move {
            lease.disk().path(&bundle)?.replace(bytes).await
        });
        Ok(task.await??)
    }

    async fn download(&self) -> io::Result<OwnedFile> {
        let lease = self.consumer.lease(self.bundle.disk())?;
        let file = lease.disk().path(&self.bundle)?.open().await?;
        Ok(file.into_owned()?)
    }
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    let consumer = sled.registry().consumer("support-bundles");
    let bundle = consumer.location(id, DatasetName::DEBUG)?.join("bundle")?;
    let store = BundleStore { consumer, bundle };

    store.upload("a bundle").await?;
    let mut body = store.download().await?;

    // The download holds the disk, and the store does not.
    let release = sled.expunge(id).await;
    assert_eq!(release.blockers().holders.len(), 1);
    println!("{}", release.blockers());

    let mut downloaded = String::new();
    body.read_to_string(&mut downloaded).await?;
    assert_eq!(downloaded, "a bundle");
    drop(body);

    println!("{} is relinquished", release.relinquished().await?.pool());
    assert!(store.download().await.is_err());
    Ok(())
}
