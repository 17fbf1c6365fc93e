//! The second link: one filesystem on a held disk.

use std::fmt;

use super::{Async, Lease, LeasedPath, ManagedDisk, Mode};
use crate::names::{DatasetName, Location, ReleaseRequest, Result};
use crate::tasks::run_until;

/// A dataset, for as long as its disk's [`Lease`] lasts. Nothing here does I/O.
///
/// It keeps nothing open, so it does not delay the dataset's withdrawal.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// let zones = lease.disk().dataset(DatasetName::ZONE)?;
/// let log = zones.nested("oxz_ntp")?.snapshot("bundle")?.join("root/var/log")?;
/// assert!(log.to_string().ends_with("/crypt/zone/oxz_ntp@bundle] root/var/log"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Dataset<'lease, M: Mode = Async> {
    root: LeasedPath<'lease, M>,
}

impl<'lease, M: Mode> ManagedDisk<'lease, M> {
    /// A dataset that the owner offers, or one nested in it.
    ///
    /// # Errors
    ///
    /// [`NotOffered`](crate::ErrorKind::NotOffered) or [`Withdrawn`](crate::ErrorKind::Withdrawn). Each
    /// operation checks again, and checks that the dataset really is mounted.
    pub fn dataset(self, name: DatasetName) -> Result<Dataset<'lease, M>> {
        let root = self.lease.disk.root(name);
        self.path(&root).map(Dataset::new)
    }
}

impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// The dataset that the path is in, or is in a snapshot of.
    pub fn dataset(&self) -> Dataset<'lease, M> {
        let root = self.disk.lease.disk.root(self.location.dataset().clone());
        Dataset::new(Self::new(self.disk, root))
    }
}

impl<'lease, M: Mode> Dataset<'lease, M> {
    pub(super) fn new(root: LeasedPath<'lease, M>) -> Self {
        Self { root }
    }

    /// The dataset's name within its pool.
    pub fn name(&self) -> &DatasetName {
        self.root.location.dataset()
    }

    /// The disk that it is on.
    pub fn disk(&self) -> ManagedDisk<'lease, M> {
        self.root.disk()
    }

    /// The inert form of [`root`](Self::root).
    pub fn location(&self) -> Location {
        self.root.location()
    }

    /// The dataset's top directory.
    pub fn root(&self) -> LeasedPath<'lease, M> {
        self.root.clone()
    }

    /// A path in the dataset.
    ///
    /// # Errors
    ///
    /// As for [`Location::join`].
    pub fn join(&self, path: impl AsRef<str>) -> Result<LeasedPath<'lease, M>> {
        self.root.join(path)
    }

    /// A dataset mounted inside this one, which [`join`](Self::join) cannot
    /// enter.
    ///
    /// # Errors
    ///
    /// As for [`DatasetName::child`] and [`ManagedDisk::dataset`].
    pub fn nested(&self, name: impl AsRef<str>) -> Result<Self> {
        self.disk().dataset(self.name().child(name)?)
    }

    /// The top directory of a snapshot, in which nothing can be changed.
    ///
    /// # Errors
    ///
    /// As for [`Location::in_snapshot`].
    pub fn snapshot(
        &self,
        name: impl AsRef<str>,
    ) -> Result<LeasedPath<'lease, M>> {
        self.root.in_snapshot(name)
    }

    /// Whether [`release_requested`](Self::release_requested) would return now.
    pub fn is_release_requested(&self) -> bool {
        let Lease { disk, id } = self.disk().lease;
        disk.gate.request(*id, Some(self.name())).is_some()
    }

    /// Returns once the owner wants the dataset or its disk back.
    ///
    /// Cancel-safe.
    pub async fn release_requested(&self) -> ReleaseRequest {
        let Lease { disk, id } = self.disk().lease;
        disk.gate.requested(*id, Some(self.name())).await
    }

    /// Like [`Lease::run_until_release_requested`], for the dataset too.
    ///
    /// # Errors
    ///
    /// [`Releasing`](crate::ErrorKind::Releasing) or
    /// [`Withdrawn`](crate::ErrorKind::Withdrawn), if `work` did not finish first.
    pub async fn run_until_release_requested<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let outcome = run_until(self.release_requested(), work).await;
        outcome.map_err(ReleaseRequest::interrupted)
    }
}

impl<M: Mode> fmt::Display for Dataset<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.root, f)
    }
}

impl<M: Mode> fmt::Debug for Dataset<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({self})")
    }
}
