//! The second link: one filesystem on a held disk.

use std::fmt;

use super::{Async, Lease, LeasedPath, ManagedDisk, Mode, PendingClaim};
use crate::names::{DatasetName, Location, Result};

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

    /// Claims the dataset's top directory. See [`PendingClaim`].
    ///
    /// # Errors
    ///
    /// As for [`LeasedPath::prepare_claim`].
    #[track_caller]
    pub fn prepare_claim(&self, key: impl AsRef<str>) -> Result<PendingClaim> {
        self.root.prepare_claim(key)
    }

    /// Whether [`release_requested`](Self::release_requested) would return now.
    pub fn is_release_requested(&self) -> bool {
        let Lease { disk, id } = self.disk().lease;
        disk.gate.is_requested(*id, Some(self.name()))
    }

    /// Returns once the dataset is withdrawn or the owner wants its disk back.
    ///
    /// Cancel-safe.
    pub async fn release_requested(&self) {
        let Lease { disk, id } = self.disk().lease;
        disk.gate.requested(*id, Some(self.name())).await;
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
