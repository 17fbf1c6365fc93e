//! The third link: a path in a dataset. Its I/O is in `path_io`.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use camino::Utf8Path;

use super::{Async, Blocking, BlockingTask, Lease, ManagedDisk, Mode};
use crate::names::{ErrorKind, Location, Result};

/// A path in a dataset, for as long as its disk's [`Lease`]
/// lasts.
///
/// Its operations are those of [`std::fs`], with these differences:
///
/// - None follows a symlink, except [`canonicalize`](Self::canonicalize), or
///   crosses a mount point, and only regular files open.
/// - None reaches the directory beneath its dataset if that is not mounted.
/// - Each sees the bytes that any open file has accepted for the path.
/// - It converts to no plain path. Keep a [`location`](Self::location), run a
///   [`command`](ManagedDisk::command), take a [claim](Self::prepare_claim), or lend
///   it to old code [`with_real_path`](Self::with_real_path).
///
/// A return type of `M::Output<'_, T>` is a future of `Result<T>`, or in
/// [`Blocking`] mode the `Result<T>` itself. See [`Op`](crate::Op) for cancel
/// safety.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// let logs = lease.disk().dataset(DatasetName::DEBUG)?.join("logs")?;
/// logs.create_dir_all().await?;
/// logs.join("ntp.log")?.write("synchronized\n").await?;
/// assert_eq!(logs.join("ntp.log")?.metadata().await?.len(), 13);
/// assert!(logs.join("../../zone").is_err());
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Each operation fails as its namesake in std does, and also:
///
/// | If | With |
/// |---|---|
/// | The lease was fenced | [`Fenced`](ErrorKind::Fenced) |
/// | The dataset, or a nested one on the way, is withdrawn | [`Withdrawn`](ErrorKind::Withdrawn) |
/// | The dataset is not offered | [`NotOffered`](ErrorKind::NotOffered) |
/// | The dataset or snapshot is not mounted | [`NotMounted`](ErrorKind::NotMounted) |
/// | A link or mount is in the way | [`Symlink`](ErrorKind::Symlink), [`MountPoint`](ErrorKind::MountPoint) |
/// | It would open a special file | [`Fifo`](ErrorKind::Fifo), [`Device`](ErrorKind::Device), [`Socket`](ErrorKind::Socket) |
/// | It would remove or replace the dataset's root | [`DatasetRoot`](ErrorKind::DatasetRoot) |
/// | It would change a snapshot | `EROFS` |
#[derive(Clone)]
pub struct LeasedPath<'lease, M: Mode = Async> {
    pub(super) disk: ManagedDisk<'lease, M>,
    pub(super) location: Location,
    pub(super) creation_mode: Option<u32>,
}

impl<'lease, M: Mode> ManagedDisk<'lease, M> {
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
}

impl<'lease, M: Mode> LeasedPath<'lease, M> {
    pub(super) fn new(
        disk: ManagedDisk<'lease, M>,
        location: Location,
    ) -> Self {
        Self { disk, location, creation_mode: None }
    }

    /// The disk that the path is on.
    pub fn disk(&self) -> ManagedDisk<'lease, M> {
        self.disk
    }

    /// The inert form of the path, which can outlive the lease.
    pub fn location(&self) -> Location {
        self.location.clone()
    }

    /// Appends a relative path.
    ///
    /// # Errors
    ///
    /// As for [`Location::join`].
    pub fn join(&self, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self::new(self.disk, self.location.join(path)?))
    }

    /// Replaces the last component.
    ///
    /// # Errors
    ///
    /// As for [`Location::with_file_name`].
    pub fn with_file_name(&self, name: impl AsRef<str>) -> Result<Self> {
        Ok(Self::new(self.disk, self.location.with_file_name(name)?))
    }

    /// Replaces the last component's extension.
    ///
    /// # Errors
    ///
    /// As for [`Location::with_extension`].
    pub fn with_extension(&self, extension: impl AsRef<str>) -> Result<Self> {
        Ok(Self::new(self.disk, self.location.with_extension(extension)?))
    }

    /// The same path in a snapshot of its dataset.
    ///
    /// # Errors
    ///
    /// As for [`Location::in_snapshot`].
    pub fn in_snapshot(&self, name: impl AsRef<str>) -> Result<Self> {
        Ok(Self::new(self.disk, self.location.in_snapshot(name)?))
    }

    /// This path, with the permission bits that anything created through it
    /// has from its first moment, less the umask.
    ///
    /// As in std, opening or writing a file that exists leaves its bits. A
    /// replacement or a copy gets these ones exactly.
    pub fn with_mode(&self, mode: u32) -> Self {
        Self { creation_mode: Some(mode), ..self.clone() }
    }

    /// The enclosing directory, or `None` at the dataset's root.
    pub fn parent(&self) -> Option<Self> {
        Some(Self::new(self.disk, self.location.parent()?))
    }

    /// The last component, or `None` at the dataset's root.
    pub fn file_name(&self) -> Option<&str> {
        self.location.file_name()
    }

    /// The last component without its extension.
    pub fn file_stem(&self) -> Option<&str> {
        self.location.file_stem()
    }

    /// The last component's extension.
    pub fn extension(&self) -> Option<&str> {
        self.location.extension()
    }

    /// The path from the dataset's root, which is empty at the root.
    pub fn relative_path(&self) -> &str {
        self.location.relative_path()
    }

    /// The path from `base`, or `None` if this is not within `base`.
    pub fn strip_prefix(&self, base: &LeasedPath<'_, M>) -> Option<&str> {
        self.location.starts_with(&base.location).then(|| {
            let rest = &self.relative_path()[base.relative_path().len()..];
            rest.trim_start_matches('/')
        })
    }
}

impl<'lease> LeasedPath<'lease> {
    /// This path in [`Blocking`] mode, for a thread that may block.
    ///
    /// From async code, use [`spawn_blocking`](Self::spawn_blocking).
    pub fn blocking(&self) -> LeasedPath<'lease, Blocking> {
        let Self { disk, location, creation_mode } = self.clone();
        LeasedPath { disk: disk.blocking(), location, creation_mode }
    }

    /// Runs `work` with this path in [`Blocking`] mode. See [`BlockingTask`].
    #[track_caller]
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(LeasedPath<'_, Blocking>) -> T + Send + 'static,
    ) -> BlockingTask<T> {
        let Self { disk, location, creation_mode } = self.clone();
        disk.spawn_blocking(move |disk| {
            work(LeasedPath { disk, location, creation_mode })
        })
    }
}

impl<M: Mode> PartialEq for LeasedPath<'_, M> {
    fn eq(&self, other: &Self) -> bool {
        self.location == other.location
    }
}

impl<M: Mode> Eq for LeasedPath<'_, M> {}

impl<M: Mode> PartialOrd for LeasedPath<'_, M> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<M: Mode> Ord for LeasedPath<'_, M> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.location.cmp(&other.location)
    }
}

impl<M: Mode> Hash for LeasedPath<'_, M> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.location.hash(state);
    }
}

impl<M: Mode> fmt::Display for LeasedPath<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

impl<M: Mode> fmt::Debug for LeasedPath<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LeasedPath({self})")
    }
}
