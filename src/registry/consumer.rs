//! A consumer's way in.

use std::fmt;
use std::sync::Arc;

use camino::Utf8Path;

use super::DiskWatch;
use super::shared::Shared;
use super::state::State;
use crate::chain::{DatasetLease, Lease};
use crate::count::Origin;
use crate::io::Disk;
use crate::mounts::Place;
use crate::names::{
    DatasetName, DiskId, DiskRef, ErrorKind, Location, PoolName, Result,
};

/// One named user of disks, from
/// [`Registry::consumer`](crate::Registry::consumer).
///
/// It holds no disk itself, is cheap to clone, and never blocks.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(2).await;
/// let consumer = sled.registry().consumer("zone-bundles");
/// for lease in consumer.lease_each(DatasetName::DEBUG) {
///     let debug = lease.dataset();
///     println!("{debug} has {} entries", debug.root().walk().await?.len());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Consumer {
    pub(super) shared: Arc<Shared>,
    pub(super) name: Arc<str>,
}

/// Leases.
impl Consumer {
    /// The name that inventory shows.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Leases a managed disk.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownDisk`], [`ErrorKind::Pending`] or
    /// [`ErrorKind::Releasing`].
    #[track_caller]
    pub fn lease(&self, disk: DiskId) -> Result<Lease> {
        self.lease_from(disk.into(), self.origin())
    }

    /// Like [`lease`](Self::lease), for the disk that has `pool`.
    ///
    /// # Errors
    ///
    /// As for `lease`.
    #[track_caller]
    pub fn lease_pool(&self, pool: PoolName) -> Result<Lease> {
        self.lease_from(pool.into(), self.origin())
    }

    /// Leases one managed disk that offers `dataset`, taking them in turn.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotOffered`] if there is none.
    #[track_caller]
    pub fn lease_any(&self, dataset: DatasetName) -> Result<Lease> {
        let origin = self.origin();
        self.choose_disk(dataset, |disk| {
            let refused = |kind: ErrorKind| kind.error("lease a disk".into());
            Lease::take(disk, origin.clone()).map_err(refused)
        })
    }

    /// Tries `take` on each managed disk that offers `dataset`, starting after
    /// the one that was chosen last. It runs under the registry's lock, so the
    /// disk cannot leave between the choice and the hold.
    pub(super) fn choose_disk<T>(
        &self,
        dataset: DatasetName,
        take: impl Fn(&Arc<Disk>) -> Result<T>,
    ) -> Result<T> {
        let state = self.shared.read();
        let mut last_choice = self.shared.last_choice.lock().unwrap();
        let last = last_choice.get(&dataset).copied();
        let offering = || state.offering(&dataset).map(|(disk, _)| disk);
        let later = offering().filter(|disk| Some(disk.spec.id()) > last);
        let mut refusal = None;
        for disk in later.chain(offering()) {
            match take(disk) {
                Ok(taken) => {
                    last_choice.insert(dataset.clone(), disk.spec.id());
                    return Ok(taken);
                }
                Err(error) => refusal = Some(error),
            }
        }
        let action = || format!("choose a disk for {dataset}");
        Err(refusal.unwrap_or_else(|| ErrorKind::NotOffered.error(action())))
    }

    /// Leases each managed disk that offers `dataset`, in order of id, and only
    /// when the iterator reaches it. So slow work on one disk holds no other,
    /// and a disk that has left by then is skipped.
    #[track_caller]
    pub fn lease_each(
        &self,
        dataset: DatasetName,
    ) -> impl Iterator<Item = DatasetLease> + Send + Sync + use<> {
        let origin = self.origin();
        self.offering(&dataset).into_iter().filter_map(move |disk| {
            if !disk.gate.offers(&dataset) {
                return None;
            }
            let lease = Lease::take(&disk, origin.renewed()).ok()?;
            Some(DatasetLease::new(lease, dataset.clone()))
        })
    }

    /// Follows the set of managed disks that offer `dataset`.
    pub fn watch(&self, dataset: DatasetName) -> DiskWatch {
        DiskWatch::new(&self.shared, dataset)
    }

    pub(super) fn offering(&self, dataset: &DatasetName) -> Vec<Arc<Disk>> {
        let state = self.shared.read();
        state.offering(dataset).map(|(disk, _)| disk.clone()).collect()
    }

    pub(super) fn lease_from(
        &self,
        disk: DiskRef,
        origin: Origin,
    ) -> Result<Lease> {
        let state = self.shared.read();
        let lease = match state.managed(disk) {
            Some(disk) => Lease::take(disk, origin),
            None => Err(state.refusal(disk)),
        };
        lease.map_err(|kind| kind.error(format!("lease {disk}")))
    }

    #[track_caller]
    pub(super) fn origin(&self) -> Origin {
        Origin::here(self.name.clone())
    }
}

/// Locations.
impl Consumer {
    /// The root of a dataset, on a disk given by its id or its pool.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownDisk`].
    pub fn location(
        &self,
        disk: impl Into<DiskRef>,
        dataset: DatasetName,
    ) -> Result<Location> {
        let (disk, state) = (disk.into(), self.shared.read());
        let unknown = || ErrorKind::UnknownDisk.error(format!("find {disk}"));
        Ok(Location::root(state.spec(disk).ok_or_else(unknown)?, dataset))
    }

    /// Finds the dataset or snapshot that the mount table says holds an
    /// absolute path from outside, such as a zone's root. The path itself is
    /// not looked up on disk.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnmanagedDisk`] for any pool that is not managed, known or
    /// not, and [`ErrorKind::NotADisk`] outside the pools. It also fails if the
    /// mount table cannot be read.
    pub async fn locate(
        &self,
        absolute: impl AsRef<Utf8Path>,
    ) -> Result<Location> {
        let place = self.shared.mounts.locate(absolute.as_ref()).await?;
        locate_on(self.managed(place.pool), &place)
    }

    /// Like [`locate`](Self::locate), for the name that `zfs` knows a dataset,
    /// zvol or snapshot by. It need not be offered.
    ///
    /// # Errors
    ///
    /// As for `locate`, and [`ErrorKind::InvalidName`].
    pub fn locate_dataset(&self, zfs_name: &str) -> Result<Location> {
        Location::from_zfs_name(zfs_name, |pool| {
            Some(self.managed(pool)?.spec.id())
        })
    }

    pub(super) fn managed(&self, pool: PoolName) -> Option<Arc<Disk>> {
        self.shared.read().managed(pool.into()).cloned()
    }
}

pub(super) fn locate_on(
    disk: Option<Arc<Disk>>,
    place: &Place,
) -> Result<Location> {
    let disk = disk.ok_or_else(|| place.unmanaged())?;
    place.location(disk.spec.id(), &disk.gate)
}

impl State {
    fn managed(&self, disk: DiskRef) -> Option<&Arc<Disk>> {
        let found = match disk {
            DiskRef::Id(id) => self.managed.get(&id),
            _ => self.managed.values().find(|(open, _)| disk.names(&open.spec)),
        };
        found.map(|(disk, _)| disk)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Consumer({:?})", self.name)
    }
}
