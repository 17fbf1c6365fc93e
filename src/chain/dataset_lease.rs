//! A lease that remembers which dataset it was taken for.

use std::ops::Deref;

use super::{Dataset, Lease, LeasedPath};
use crate::names::DatasetName;

/// A [`Lease`] that was taken for one dataset, from
/// [`Consumer::lease_each`](crate::Consumer::lease_each).
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(2).await;
/// # let consumer = sled.registry().consumer("example");
/// for lease in consumer.lease_each(DatasetName::DEBUG) {
///     lease.dataset().join("id")?.write(lease.disk_id().to_string()).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping a lease lets go of the disk"]
pub struct DatasetLease {
    lease: Lease,
    name: DatasetName,
}

impl DatasetLease {
    pub(crate) fn new(lease: Lease, name: DatasetName) -> Self {
        Self { lease, name }
    }

    /// The dataset. Each operation checks that it is still offered.
    pub fn dataset(&self) -> Dataset<'_> {
        let root = self.lease.disk.root(self.name.clone());
        Dataset::new(LeasedPath::new(self.lease.disk(), root))
    }
}

impl Deref for DatasetLease {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl From<DatasetLease> for Lease {
    fn from(lease: DatasetLease) -> Self {
        lease.lease
    }
}
