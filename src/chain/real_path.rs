//! Lending a real path to code that has not been ported.

use std::ops::Deref;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::io::Errno;

use super::{Async, Blocking, BlockingTask, LeasedPath, Mode, Op};
use crate::count::{Admission, Hold, Origin, Use};
use crate::io::{Access, Order, entries};
use crate::names::{ErrorKind, Fault, Result};
use crate::tasks::{GivesSendFuture, detach, guarding};

const PATH_MAX: usize =
    if cfg!(all(target_os = "linux", not(disk_lease_portable))) {
        4096
    } else {
        1024
    };

/// An absolute path, and a hold on every dataset that it can lead to.
pub(super) struct RealPath {
    pub(super) path: Utf8PathBuf,
    pub(super) holds: Vec<Hold>,
}

/// Real paths.
impl<'lease> LeasedPath<'lease> {
    /// Lends the real, absolute path to blocking code, which runs as a
    /// [`BlockingTask`].
    ///
    /// Until `work` returns, it holds this dataset and every dataset mounted
    /// below the path, even through cancellation or a fence. It starts after
    /// the bytes accepted so far are written. What it does is not confined.
    ///
    /// ```
    /// # use disk_lease::{DatasetName, testing::TestSled};
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(1).await;
    /// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
    /// let log = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
    /// log.with_real_path(|real| std::fs::write(real, "old")).await??;
    /// let read = log.with_real_path_async(async |real| tokio::fs::read(real).await);
    /// assert_eq!(read.await??, b"old");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `work` does not run if the dataset is not mounted, a symlink or mount
    /// point is in the way, or a dataset below is withdrawn or on a disk that
    /// has been let go.
    #[track_caller]
    pub fn with_real_path<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Utf8Path) -> T + Send + 'static,
    ) -> Op<'lease, T> {
        let (real, disk) = (self.lend_real_path(), &self.disk.lease.disk);
        Async::deliver(async move {
            let real = real.await?;
            BlockingTask::spawn(disk, move || real.lend(work)).await
        })
    }

    /// Like [`with_real_path`](Self::with_real_path), for async code. It runs
    /// as a tokio task, so that cancellation cannot leave its I/O in flight.
    /// If the runtime ends first, that I/O may run on, so the disk stays held.
    ///
    /// # Errors
    ///
    /// As for `with_real_path`.
    #[track_caller]
    pub fn with_real_path_async<T, F>(&self, work: F) -> Op<'lease, T>
    where
        T: Send + 'static,
        F: AsyncFnOnce(&Utf8Path) -> T + Send + 'static,
        F: for<'path> GivesSendFuture<&'path Utf8Path, T>,
    {
        let real = self.lend_real_path();
        Async::deliver(async move {
            let RealPath { path, holds } = real.await?;
            lend_to_task(holds, path, work).await
        })
    }

    /// Like [`with_real_path_async`](Self::with_real_path_async), for several
    /// paths, which may be on different disks. `work` gets them in this order.
    ///
    /// ```
    /// # use disk_lease::{DatasetName, LeasedPath, testing::TestSled};
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(2).await;
    /// # let leases = sled.registry().consumer("example").leases();
    /// # let debug = leases.datasets(DatasetName::DEBUG);
    /// let paths = [debug[0].join("log")?, debug[1].join("archived")?];
    /// # paths[0].write("old").await?;
    /// let copy = LeasedPath::with_real_paths_async(&paths, async |real| {
    ///     tokio::fs::copy(&real[0], &real[1]).await
    /// });
    /// assert_eq!(copy.await??, 3);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `work` does not run if `with_real_path` would refuse any of the paths.
    #[track_caller]
    pub fn with_real_paths_async<T, F>(paths: &[Self], work: F) -> Op<'lease, T>
    where
        T: Send + 'static,
        F: AsyncFnOnce(&[Utf8PathBuf]) -> T + Send + 'static,
        F: for<'paths> GivesSendFuture<&'paths [Utf8PathBuf], T>,
    {
        // A closure here would hide the call site from `#[track_caller]`.
        let mut lending = Vec::new();
        for path in paths {
            lending.push(path.lend_real_path());
        }
        Async::deliver(async move {
            let (mut paths, mut holds) = (Vec::new(), Vec::new());
            for real in lending {
                let real = real.await?;
                paths.push(real.path);
                holds.extend(real.holds);
            }
            lend_to_task(holds, paths, work).await
        })
    }
}

impl LeasedPath<'_, Blocking> {
    /// Like the async `with_real_path`, on this thread.
    ///
    /// # Errors
    ///
    /// As for that method.
    #[track_caller]
    pub fn with_real_path<T>(
        &self,
        work: impl FnOnce(&Utf8Path) -> T,
    ) -> Result<T> {
        Ok(Blocking::deliver(self.lend_real_path())?.lend(work))
    }
}

impl RealPath {
    /// This takes `self`, so that the holds last until `work` ends. A closure
    /// that named only the path would capture only that.
    fn lend<T>(self, work: impl FnOnce(&Utf8Path) -> T) -> T {
        work(&self.path)
    }
}

/// Runs `work` on the real path or paths to its end, and only then drops `holds`.
async fn lend_to_task<
    P: Deref<Target: Sync> + Send + 'static,
    T: Send + 'static,
>(
    holds: Vec<Hold>,
    real: P,
    work: impl for<'p> GivesSendFuture<&'p P::Target, T> + 'static,
) -> Result<T> {
    let lent = async move { work(&*real).await };
    let ended = detach(async { guarding(holds, lent).await.1 }).await;
    ended.map_err(|dropped| Fault::Io(dropped.into()).error("lend a real path"))
}

impl<'lease, M: Mode> LeasedPath<'lease, M> {
    #[track_caller]
    fn lend_real_path(
        &self,
    ) -> impl Future<Output = Result<RealPath>> + Send + use<'lease, M> {
        let (path, lease) = (self.clone(), self.disk.lease);
        let origin = lease.origin();
        async move {
            let (origin, what) = (origin?, Use::RealPath(path.location()));
            let (gate, admission) =
                (&lease.disk.gate, Admission::Lease(lease.id));
            let places = [path.location()];
            let hold = Hold::take(
                gate,
                admission,
                origin.clone(),
                what.clone(),
                &places,
            )
            .map_err(|kind| kind.error_at("lend", &path.location))?;
            let mut real = path.resolve("lend", &origin, &what).await?;
            real.holds.push(hold);
            Ok(real)
        }
    }

    /// Checks the path, for a caller who holds its dataset and those nested in
    /// it. Datasets that are merely mounted below it are held here.
    pub(super) async fn resolve(
        &self,
        action: &'static str,
        origin: &Origin,
        what: &Use,
    ) -> Result<RealPath> {
        let (origin, what) = (origin.clone(), what.clone());
        let resolve = move |at: &Access| {
            entries::check_real_path(at)?;
            let path = at.disk.mounts.checked_path(&at.location)?;
            if path.as_str().len() >= PATH_MAX {
                return Err(Errno::NAMETOOLONG.into());
            }
            let mut holds = Vec::new();
            for (pool, name) in at.disk.mounts.datasets_below(&path)? {
                let disk = match pool == at.location.pool() {
                    true if Hold::covers(&at.location, &name) => continue,
                    true => Some(at.disk.clone()),
                    false => (at.disk.neighbours)(pool),
                };
                let disk = disk.ok_or(ErrorKind::UnmanagedDisk)?;
                let (origin, what) = (origin.clone(), what.clone());
                let (gate, root) = (&disk.gate, [disk.root(name)]);
                let hold =
                    Hold::take(gate, Admission::Neighbour, origin, what, &root)
                        .map_err(|kind| kind.error_at("hold", &root[0]))?;
                holds.push(hold);
            }
            Ok(RealPath { path, holds })
        };
        self.run_in(action, Order::hands_over(&[self.location()]), resolve)
            .await
    }
}
