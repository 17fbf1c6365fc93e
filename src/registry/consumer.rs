//! A consumer's way in.

use std::fmt;
use std::sync::Arc;

use camino::Utf8Path;

use super::DiskWatch;
use super::state::{Shared, State};
use crate::chain::{Claim, Lease, Pathless, PendingClaim};
use crate::count::{Origin, Voucher};
use crate::io::Disk;
use crate::names::{
    DatasetName, DiskId, DiskSpec, ErrorKind, Location, PoolName, Result,
};

/// One named user of disks, from
/// [`Registry::consumer`](crate::Registry::consumer).
///
/// It holds no disk itself, is cheap to clone, and never blocks or does I/O.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(2).await;
/// let consumer = sled.registry().consumer("zone-bundles");
/// for lease in consumer.lease_all(DatasetName::DEBUG) {
///     let debug = lease.disk().dataset(DatasetName::DEBUG)?;
///     println!("{debug} has {} entries", debug.root().walk().await?.len());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Consumer {
    shared: Arc<Shared>,
    name: Arc<str>,
}

/// Leases.
impl Consumer {
    pub(super) fn new(shared: &Arc<Shared>, name: &str) -> Self {
        Self { shared: shared.clone(), name: name.into() }
    }

    /// The name that inventory shows.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Leases a managed disk. Any other fails with [`ErrorKind::UnknownDisk`],
    /// [`ErrorKind::Pending`] or [`ErrorKind::Releasing`].
    #[track_caller]
    pub fn lease(&self, disk: DiskId) -> Result<Lease> {
        let origin = self.origin();
        let lease = self.shared.read().lease(disk, origin);
        lease.map_err(|kind| kind.during(format!("lease disk {disk}")))
    }

    /// Like [`lease`](Self::lease), for the disk that has `pool`.
    #[track_caller]
    pub fn lease_pool(&self, pool: PoolName) -> Result<Lease> {
        let (origin, state) = (self.origin(), self.shared.read());
        let lease = match state.known_disks().find(|disk| disk.pool() == pool) {
            None => Err(ErrorKind::UnknownDisk),
            // The id has since been given to another pool.
            Some(disk) if state.spec(disk.id()) != Some(disk) => {
                Err(ErrorKind::Releasing)
            }
            Some(disk) => state.lease(disk.id(), origin),
        };
        lease.map_err(|kind| kind.during(format!("lease pool {pool}")))
    }

    /// Leases one managed disk that offers `dataset`, taking them in turn.
    /// Fails with [`ErrorKind::NotOffered`] if there is none.
    #[track_caller]
    pub fn lease_any(&self, dataset: DatasetName) -> Result<Lease> {
        let (origin, state) = (self.origin(), self.shared.read());
        let mut last_choice = self.shared.last_choice.lock().unwrap();
        let last = last_choice.get(&dataset).copied();
        let later =
            state.offering(&dataset).filter(|disk| Some(disk.spec.id()) > last);
        let choice = later.chain(state.offering(&dataset)).next();
        let lease = choice
            .ok_or(ErrorKind::NotOffered)
            .and_then(|disk| Lease::take(disk, origin));
        let lease = lease.map_err(|kind| {
            kind.during(format!("lease a disk for {dataset}"))
        })?;
        last_choice.insert(dataset, lease.disk_id());
        Ok(lease)
    }

    /// Leases every managed disk that offers `dataset`, in order of id.
    ///
    /// For slow work, take the leases by value and skip any whose release has
    /// been requested, so that one disk is not held while you work on
    /// another.
    #[track_caller]
    pub fn lease_all(&self, dataset: DatasetName) -> Vec<Lease> {
        let (origin, state) = (self.origin(), self.shared.read());
        let disks = state.offering(&dataset);
        disks
            .filter_map(|disk| Lease::take(disk, origin.clone()).ok())
            .collect()
    }

    /// Follows the set of disks that [`lease_all`](Self::lease_all) would
    /// lease.
    pub fn watch(&self, dataset: DatasetName) -> DiskWatch {
        DiskWatch::new(&self.shared, dataset)
    }

    #[track_caller]
    fn origin(&self) -> Origin {
        Origin::here(self.name.clone())
    }
}

/// Locations.
impl Consumer {
    /// The root of a dataset, on any disk that the registry knows.
    pub fn location(
        &self,
        disk: DiskId,
        dataset: DatasetName,
    ) -> Result<Location> {
        let state = self.shared.read();
        let spec = state.spec(disk);
        let unknown =
            || ErrorKind::UnknownDisk.during(format!("find disk {disk}"));
        Ok(Location::root(spec.ok_or_else(unknown)?, dataset))
    }

    /// Finds an absolute path from outside, such as a zone's root, in the
    /// innermost offered dataset that has it. The path is not looked up on
    /// disk.
    ///
    /// Fails with [`ErrorKind::UnmanagedDisk`] for any pool that is not
    /// managed, known or not, and with [`ErrorKind::NotADisk`] outside the
    /// pools. Until recovery is finished, every adopted pool counts as
    /// managed.
    pub fn locate(&self, absolute: impl AsRef<Utf8Path>) -> Result<Location> {
        let mounts = self.shared.read().mounts.clone();
        let place = mounts.locate_blocking(absolute.as_ref())?;
        let state = self.shared.read();
        let disk =
            state.findable(place.pool).map_err(|kind| match place.pool {
                PoolName::Ramdisk => {
                    ErrorKind::NotADisk.of("locate", absolute.as_ref().as_str())
                }
                pool => kind.during(format!("locate a path in {pool}")),
            })?;
        place.location(disk.spec.id(), &disk.gate.offered())
    }

    /// Like [`locate`](Self::locate), for the name that `zfs` knows a dataset,
    /// zvol or snapshot by. It need not be offered.
    pub fn locate_dataset(&self, zfs_name: &str) -> Result<Location> {
        let refuse = |kind: ErrorKind| kind.of("locate the dataset", zfs_name);
        let (pool, name) = zfs_name.split_once('/').unwrap_or((zfs_name, ""));
        let state = self.shared.read();
        let disk = state.findable(pool.parse()?).map_err(refuse)?;
        match name.split_once('@') {
            Some((name, snapshot)) => {
                disk.root(name.parse()?).in_snapshot(snapshot)
            }
            None => Ok(disk.root(name.parse()?)),
        }
    }
}

/// Claims.
impl Consumer {
    /// Claims a path without a lease. Its dataset need not be offered yet.
    ///
    /// A new claim needs a managed disk; on one that is releasing, a holder can
    /// still [claim through its lease](crate::LeasedPath::claim). Until
    /// recovery is finished, any disk that is wanted or adopted will do. If
    /// one pool has two ids, use the earlier, as [`locate`](Self::locate)
    /// does.
    #[track_caller]
    pub fn claim(
        &self,
        key: impl AsRef<str>,
        location: &Location,
    ) -> Result<PendingClaim> {
        Ok(self.claim_volume(key, location)?.with_path())
    }

    /// Like [`claim`](Self::claim), for a zvol or a dataset delegated to a
    /// zone.
    #[track_caller]
    pub fn claim_volume(
        &self,
        key: impl AsRef<str>,
        volume: &Location,
    ) -> Result<PendingClaim<Pathless>> {
        let (disk, voucher) = self.shared.update(|state| {
            state.await_adoption(volume);
            let voucher =
                if state.recovered { Voucher::None } else { Voucher::Recovery };
            (state.claimable(volume).cloned(), voucher)
        });
        let disk = disk.map_err(|kind| kind.at("claim", volume))?;
        PendingClaim::take(&disk, voucher, self.origin(), key.as_ref(), volume)
    }

    /// A handle to each of this consumer's claims, on every disk.
    pub fn claims(&self) -> Vec<Claim<Pathless>> {
        self.find_claims(None)
    }

    /// Retracts this consumer's claims under `key` that have a part on `disk`,
    /// and says whether there was one.
    pub fn retract(&self, disk: DiskId, key: impl AsRef<str>) -> bool {
        let mut claims = self.find_claims(Some(key.as_ref()));
        claims.retain(|claim| {
            let mut parts =
                claim.volumes().into_iter().chain([claim.location()]);
            parts.any(|part| part.disk() == disk)
        });
        claims.into_iter().map(Claim::retract).count() > 0
    }

    fn find_claims(&self, key: Option<&str>) -> Vec<Claim<Pathless>> {
        let state = self.shared.read();
        let claims = state.adoptions.iter().map(|a| &a.disk).flat_map(|disk| {
            let standing = disk.gate.claims(&self.name, key).into_iter();
            standing.map(|standing| Claim::listed(disk, standing))
        });
        claims.collect()
    }
}

impl State {
    fn spec(&self, id: DiskId) -> Option<&DiskSpec> {
        self.known_disks().find(|spec| spec.id() == id)
    }

    fn lease(&self, id: DiskId, origin: Origin) -> Result<Lease, ErrorKind> {
        Lease::take(
            self.managed.get(&id).ok_or_else(|| self.refusal(id))?,
            origin,
        )
    }

    fn findable(&self, pool: PoolName) -> Result<&Arc<Disk>, ErrorKind> {
        let recovering = self.adoptions.iter().filter(|_| !self.recovered);
        let mut disks =
            self.managed.values().chain(recovering.map(|a| &a.disk));
        disks
            .find(|disk| disk.spec.pool() == pool)
            .ok_or(ErrorKind::UnmanagedDisk)
    }

    /// Only a pool's earliest adoption can have holders, or that one's proof
    /// would be wrong.
    fn claimable(&self, location: &Location) -> Result<&Arc<Disk>, ErrorKind> {
        let mut disks = self.adoptions.iter().map(|a| &a.disk);
        match disks.find(|disk| disk.spec.pool() == location.pool()) {
            Some(disk) if location.is_on(&disk.spec) => Ok(disk),
            None if self.managed.contains_key(&location.disk()) => {
                Err(ErrorKind::WrongDisk)
            }
            _ => Err(self.refusal(location.disk())),
        }
    }

    /// Makes room for claims on a wanted disk that is missing, or not yet
    /// adopted, though its zones are running.
    fn await_adoption(&mut self, location: &Location) {
        let wanted =
            self.intent.as_ref().and_then(|i| i.disks.get(&location.disk()));
        if let Some(spec) = wanted.filter(|spec| location.is_on(spec))
            && !self.recovered
            && !self.adoptions.iter().any(|a| a.spec().pool() == spec.pool())
        {
            self.add_adoption(spec.clone());
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Consumer({:?})", self.name)
    }
}
