//! The first link: a disk that is held.

use std::ffi::OsStr;
use std::fmt;
use std::marker::PhantomData;

use camino::Utf8Path;

use super::{
    Async, Blocking, BlockingTask, Dataset, Lease, LeasedCommand, LeasedPath,
    Mode,
};
use crate::names::{
    DatasetName, DiskId, ErrorKind, Location, PoolName, Result,
};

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

    /// The lease, to lend on or to hear a release request from.
    pub fn lease(self) -> &'lease Lease {
        self.lease
    }

    /// A dataset that the owner offers, or one nested in it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotOffered`] or [`ErrorKind::Withdrawn`]. Each
    /// operation checks again, and checks that the dataset really is mounted.
    pub fn dataset(self, name: DatasetName) -> Result<Dataset<'lease, M>> {
        let root = self.lease.disk.root(name);
        self.path(&root).map(Dataset::new)
    }

    /// Makes a [`Location`] on this disk usable again.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::WrongDisk`], or as for [`dataset`](Self::dataset).
    pub fn path(self, location: &Location) -> Result<LeasedPath<'lease, M>> {
        let Lease { disk, id } = self.lease;
        if !location.is_on(&disk.spec) {
            return Err(ErrorKind::WrongDisk.error_at("use", location));
        }
        let admitted = disk.gate.admits(*id, location.dataset());
        admitted.map_err(|kind| kind.error_at("use", location))?;
        Ok(LeasedPath::new(self, location.clone()))
    }

    /// Like [`Consumer::locate`](crate::Consumer::locate) for this disk alone,
    /// and also while it is releasing.
    ///
    /// # Errors
    ///
    /// As for that method, and [`ErrorKind::WrongDisk`] for another disk's path.
    pub fn locate(
        self,
        absolute: impl AsRef<Utf8Path>,
    ) -> M::Output<'lease, LeasedPath<'lease, M>> {
        let disk = &self.lease.disk;
        let place = disk.mounts.locate(absolute.as_ref());
        M::deliver(async move {
            let place = place.await?;
            if place.pool != self.pool() {
                return Err(ErrorKind::WrongDisk.error("locate a path".into()));
            }
            self.path(&place.location(self.id(), &disk.gate)?)
        })
    }

    /// A command that holds this disk until its process group has gone.
    pub fn command(
        self,
        program: impl AsRef<OsStr>,
    ) -> LeasedCommand<'lease, M> {
        LeasedCommand::new(self.lease, program.as_ref())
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
