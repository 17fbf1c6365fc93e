//! Leases on several disks, as one value.

use std::fmt;
use std::sync::{Arc, OnceLock};

use camino::Utf8Path;
use tokio::sync::Notify;

use super::Consumer;
use super::consumer::locate_on;
use crate::chain::{Dataset, Lease, LeasedPath, ManagedDisk};
use crate::count::Origin;
use crate::io::Disk;
use crate::names::{
    DatasetName, DiskRef, ErrorKind, Location, PoolName, ReleaseRequest, Result,
};
use crate::tasks::{Signal, first_of, run_until};

/// The leases of one job that spans disks, from [`Consumer::leases`].
///
/// It leases each disk when that is first used, and keeps them all until it is
/// dropped. So a disk that it has can still be used while it is releasing.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(2).await;
/// # let consumer = sled.registry().consumer("example");
/// # let root = |n: usize| consumer.location(sled.disk_ids()[n], DatasetName::DEBUG);
/// # let (here, there) = (root(0)?.join("log")?, root(1)?.join("log")?);
/// let leases = consumer.leases();
/// leases.path(&here)?.write("a log").await?;
/// leases.path(&here)?.copy(&leases.path(&there)?).await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping leases lets go of their disks"]
pub struct Leases {
    consumer: Consumer,
    /// A linked list that only grows. Unlike a `Vec`, it lets `&self` add a
    /// lease while earlier ones are borrowed.
    first: Link,
    added: Notify,
}

type Link = OnceLock<Box<Node>>;

struct Node {
    lease: Lease,
    next: Link,
}

impl Consumer {
    /// One value for a job that spans disks. It starts with no lease.
    pub fn leases(&self) -> Leases {
        Leases {
            consumer: self.clone(),
            first: Link::new(),
            added: Notify::new(),
        }
    }
}

impl Leases {
    /// A disk, given by its id or its pool.
    ///
    /// # Errors
    ///
    /// As for [`Consumer::lease`], if the disk is not held already.
    #[track_caller]
    pub fn disk(&self, disk: impl Into<DiskRef>) -> Result<ManagedDisk<'_>> {
        self.disk_from(disk.into(), self.consumer.origin())
    }

    /// Makes a [`Location`] on any disk usable.
    ///
    /// # Errors
    ///
    /// As for [`disk`](Self::disk) and [`ManagedDisk::path`].
    #[track_caller]
    pub fn path(&self, location: &Location) -> Result<LeasedPath<'_>> {
        self.disk(location.disk())?.path(location)
    }

    /// The dataset on each managed disk that offers it, in order of id. For slow
    /// work, prefer [`Consumer::lease_each`].
    ///
    /// A disk that is leaving is left out even if it is held, so that none is
    /// chosen as a destination. Read from one by name, through
    /// [`disk`](Self::disk).
    #[track_caller]
    pub fn datasets(&self, name: DatasetName) -> Vec<Dataset<'_>> {
        for disk in self.consumer.offering(&name) {
            // One that has just left is skipped.
            _ = self.disk(disk.spec.id());
        }
        let held = self.iter().filter(|lease| {
            !lease.is_release_requested() && lease.disk.gate.offers(&name)
        });
        let datasets = held.filter_map(|l| l.disk().dataset(name.clone()).ok());
        let mut datasets: Vec<_> = datasets.collect();
        datasets.sort_by_key(|dataset| dataset.disk().id());
        datasets
    }

    /// Like [`Consumer::locate`], and gives a path that is ready to use.
    ///
    /// # Errors
    ///
    /// As for `Consumer::locate` and [`path`](Self::path).
    #[track_caller]
    pub fn locate<P: AsRef<Utf8Path>>(
        &self,
        absolute: P,
    ) -> impl Future<Output = Result<LeasedPath<'_>>> + Send + use<'_, P> {
        let origin = self.consumer.origin();
        let place = self.consumer.shared.mounts.locate(absolute.as_ref());
        async move {
            let place = place.await?;
            let location = locate_on(self.held_or_managed(place.pool), &place)?;
            self.disk_from(location.disk().into(), origin)?.path(&location)
        }
    }

    /// The dataset that `zfs` knows by `zfs_name`.
    ///
    /// # Errors
    ///
    /// As for [`Consumer::locate_dataset`] and [`ManagedDisk::dataset`]. A
    /// snapshot's name is invalid here.
    #[track_caller]
    pub fn locate_dataset(&self, zfs_name: &str) -> Result<Dataset<'_>> {
        let root = Location::from_zfs_name(zfs_name, |pool| {
            Some(self.held_or_managed(pool)?.spec.id())
        })?;
        if root.snapshot().is_some() {
            return Err(ErrorKind::InvalidName
                .error_quoting("find the dataset", zfs_name));
        }
        self.disk(root.disk())?.dataset(root.dataset().clone())
    }

    /// Adds a lease from elsewhere, such as one [lent](Lease::lend) on a disk
    /// that is releasing. If its disk is held already, it is dropped. A lease
    /// that is asked for counts for
    /// [`release_requested`](Self::release_requested) at once.
    pub fn add(&self, lease: Lease) -> ManagedDisk<'_> {
        let (id, mut link) = (lease.disk_id(), &self.first);
        let mut new = Some(Box::new(Node { lease, next: Link::new() }));
        loop {
            let node =
                link.get_or_init(|| new.take().expect("it is added once"));
            if node.lease.disk_id() == id {
                self.added.notify_waiters();
                return node.lease.disk();
            }
            link = &node.next;
        }
    }

    /// Whether the owner wants any of the disks back.
    pub fn is_release_requested(&self) -> bool {
        self.iter().any(Lease::is_release_requested)
    }

    /// Returns once the owner wants any of the disks back, including those
    /// leased meanwhile.
    ///
    /// Cancel-safe.
    pub async fn release_requested(&self) -> ReleaseRequest {
        loop {
            let added = self.added.notified();
            let requests = self.iter().map(|lease| {
                Box::pin(lease.release_requested()) as Signal<'_, _>
            });
            if let Err(request) =
                run_until(first_of(requests.collect()), added).await
            {
                return request;
            }
        }
    }

    /// Like [`Lease::run_until_release_requested`], for any of the disks,
    /// including those that `work` leases.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Releasing`], if `work` did not finish first.
    pub async fn run_until_release_requested<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let outcome = run_until(self.release_requested(), work).await;
        outcome.map_err(ReleaseRequest::interrupted)
    }

    /// Lets go of every disk, as dropping does. See [`Lease::release`].
    pub fn release(self) {}

    fn disk_from(
        &self,
        disk: DiskRef,
        origin: Origin,
    ) -> Result<ManagedDisk<'_>> {
        match self.find(disk) {
            Some(lease) => Ok(lease.disk()),
            None => Ok(self.add(self.consumer.lease_from(disk, origin)?)),
        }
    }

    fn held_or_managed(&self, pool: PoolName) -> Option<Arc<Disk>> {
        let held = self.find(pool.into()).map(|lease| lease.disk.clone());
        held.or_else(|| self.consumer.managed(pool))
    }

    fn find(&self, disk: DiskRef) -> Option<&Lease> {
        self.iter().find(|lease| disk.names(&lease.disk.spec))
    }

    fn iter(&self) -> impl Iterator<Item = &Lease> {
        std::iter::successors(self.first.get(), |node| node.next.get())
            .map(|node| &node.lease)
    }
}

impl fmt::Debug for Leases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
