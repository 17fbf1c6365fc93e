//! The first link: a disk that is held.

use std::fmt;
use std::marker::PhantomData;

use super::{Async, Blocking, BlockingTask, Lease, Mode};
use crate::names::{DiskId, PoolName};

/// A disk, for as long as its [`Lease`] lasts. Nothing here does I/O.
///
/// Each link borrows the lease and not the link before it, so a function can
/// take a disk and return a path:
///
/// ```
/// use disk_lease::{DatasetName, LeasedPath, ManagedDisk, Result};
///
/// fn bundle<'l>(disk: ManagedDisk<'l>) -> Result<LeasedPath<'l>> {
///     disk.dataset(DatasetName::DEBUG)?.join("bundle.zip")
/// }
/// ```
#[derive(Clone, Copy)]
pub struct ManagedDisk<'lease, M: Mode = Async> {
    pub(super) lease: &'lease Lease,
    mode: PhantomData<M>,
}

impl Lease {
    /// The disk, for as long as the lease lasts.
    pub fn disk(&self) -> ManagedDisk<'_> {
        ManagedDisk::new(self)
    }
}

impl<'lease, M: Mode> ManagedDisk<'lease, M> {
    pub(super) fn new(lease: &'lease Lease) -> Self {
        Self { lease, mode: PhantomData }
    }

    /// The disk's id.
    pub fn id(self) -> DiskId {
        self.lease.disk_id()
    }

    /// The disk's pool.
    pub fn pool(self) -> PoolName {
        self.lease.disk.spec.pool()
    }

    /// The lease, which can lend another or wait for a release request.
    pub fn lease(self) -> &'lease Lease {
        self.lease
    }
}

impl<'lease> ManagedDisk<'lease> {
    /// This disk in [`Blocking`] mode, for a thread that may block.
    ///
    /// From async code, use [`spawn_blocking`](Self::spawn_blocking).
    pub fn blocking(self) -> ManagedDisk<'lease, Blocking> {
        ManagedDisk::new(self.lease)
    }

    /// Runs `work` with this disk in [`Blocking`] mode. See [`BlockingTask`].
    #[track_caller]
    pub fn spawn_blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(ManagedDisk<'_, Blocking>) -> T + Send + 'static,
    ) -> BlockingTask<T> {
        let Lease { disk, id } = self.lease;
        let origin = self.lease.origin();
        match origin.and_then(|origin| Lease::lent_by(disk, *id, origin)) {
            Ok(lease) => BlockingTask::holding(lease, |lease| {
                work(ManagedDisk::new(lease))
            }),
            Err(fenced) => BlockingTask::refused(fenced),
        }
    }
}

impl<M: Mode> fmt::Debug for ManagedDisk<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ManagedDisk({})", self.pool())
    }
}
