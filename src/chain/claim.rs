//! Claims: holds that stand for a use outside this process's control.

use std::fmt;
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};

use super::{Lease, ManagedDisk, Mode, Signal, first_of};
use crate::count::{ClaimKey, Hold, Origin, Part, Standing, Use, Voucher};
use crate::io::Disk;
use crate::names::{DatasetName, DiskId, Location, Result};

/// A claim whose use has not begun. It holds its disks, and **dropping it lets
/// go**, so `?` and cancellation strand nothing. No fence ends it.
///
/// Gather everything that a zone needs, and call [`begin`](Self::begin) just
/// before the first step that could outlive this process's knowledge of it.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(2).await;
/// # let (consumer, ids) = (sled.registry().consumer("instances"), sled.disk_ids());
/// let leases = consumer.leases();
/// let root = leases.disk(ids[0])?.dataset(DatasetName::ZONE)?.nested("oxz_vm")?;
/// let zvol = DatasetName::LOCAL_STORAGE.child("vol")?;
/// let pending = root.prepare_claim("oxz_vm")?.with_volume(leases.disk(ids[1])?, zvol)?;
/// assert_eq!(pending.begin().volumes().len(), 1);
/// # Ok(()) }
/// ```
#[must_use = "dropping a pending claim lets go of it"]
pub struct PendingClaim<P = Utf8PathBuf> {
    disk: Arc<Disk>,
    key: ClaimKey,
    parts: Vec<Part>,
    real: P,
}

/// A record that the kernel or another program uses some datasets, such as a
/// zone's root and its volumes. It does not cover those nested below them.
///
/// **Dropping this handle does not end the claim**, and neither does a panic or
/// a fence, so a zone that fails to halt keeps its disks.
/// [`retract`](Self::retract) it once the use is known to have ended.
///
/// A claim is named by its consumer, its key and what it first claimed. Taking
/// it again gives another handle to it. The disks are held until the claim has
/// been retracted and every handle is gone, so a path is good for as long as it
/// can be borrowed. A [`Consumer`](crate::Consumer) can list and retract its
/// claims without a handle. A claim lasts only as long as this process: after a
/// restart, [claim again](crate::Recovery::claim) whatever survived.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (consumer, id) = (sled.registry().consumer("instances"), sled.disk_ids()[0]);
/// # let (boot_zone, halt_zone) = (|_: &camino::Utf8Path| (), || ());
/// let lease = consumer.lease(id)?;
/// let root = lease.disk().dataset(DatasetName::ZONE)?.nested("oxz_vm")?;
/// let claim = root.prepare_claim("oxz_vm")?.begin();
/// lease.release();
/// boot_zone(claim.path());
///
/// let release = sled.expunge(id).await;
/// claim.release_requested().await;
/// halt_zone();
/// claim.retract();
/// let proof = release.relinquished().await?;
/// # Ok(()) }
/// ```
#[must_use = "a claim stands until it is retracted"]
pub struct Claim<P = Utf8PathBuf> {
    disk: Arc<Disk>,
    standing: Standing,
    real: P,
}

/// Marks a [`Claim`] that gives no path, such as one on a zvol.
///
/// ```
/// # use disk_lease::{Claim, DatasetName, Pathless, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// let zvol = DatasetName::LOCAL_STORAGE.child("vol")?;
/// let claim: Claim<Pathless> = lease.disk().prepare_volume_claim("vm", zvol)?.begin();
/// println!("/dev/zvol/rdsk/{}", claim.zfs_name());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Pathless;

impl PendingClaim<Pathless> {
    pub(crate) fn take(
        disk: &Arc<Disk>,
        voucher: Voucher,
        origin: Origin,
        key: &str,
        first: &Location,
    ) -> Result<Self> {
        let key = ClaimKey { consumer: origin.consumer(), key: key.into() };
        // A claim that stands shares its holds, so it can be taken again even
        // while its disk drains.
        let parts = disk.gate.parts_of_claim(&key, first).unwrap_or_default();
        let claim = Self { disk: disk.clone(), key, parts, real: Pathless };
        claim.with_part(disk, voucher, origin, first)
    }

    pub(crate) fn with_path(self) -> PendingClaim {
        let Self { disk, key, parts, .. } = self;
        let real = disk.mounts.real_path(&parts[0].location);
        PendingClaim { disk, key, parts, real }
    }
}

impl<P> PendingClaim<P> {
    /// Adds a zvol or a delegated dataset, on any disk. It need not be offered.
    ///
    /// # Errors
    ///
    /// If the volume is withdrawn or its lease is fenced. The rest is let go.
    #[track_caller]
    pub fn with_volume<M: Mode>(
        self,
        disk: ManagedDisk<'_, M>,
        name: DatasetName,
    ) -> Result<Self> {
        let Lease { disk, id } = disk.lease();
        let origin = Origin::here(self.key.consumer.clone());
        self.with_part(disk, Voucher::Lease(*id), origin, &disk.root(name))
    }

    /// Says that the use may now begin. From here only
    /// [`retract`](Claim::retract) lets go.
    pub fn begin(self) -> Claim<P> {
        let standing = self.disk.gate.begin_claim(&self.key, &self.parts);
        Claim { disk: self.disk, standing, real: self.real }
    }

    /// Like [`Claim::release_requested`].
    pub fn release_requested(
        &self,
    ) -> impl Future<Output = ()> + Send + use<P> {
        release_requested(&self.parts)
    }

    pub(crate) fn with_part(
        mut self,
        disk: &Disk,
        voucher: Voucher,
        origin: Origin,
        location: &Location,
    ) -> Result<Self> {
        if !self.parts.iter().any(|part| part.location == *location) {
            let (key, places) = (self.key.key.clone(), [location.clone()]);
            let what = Use::Claim { key, location: location.clone() };
            let hold = Hold::take(&disk.gate, voucher, origin, what, &places)
                .map_err(|kind| kind.error_at("claim", location))?;
            let (location, hold) = (location.clone(), Arc::new(hold));
            self.parts.push(Part { location, hold });
        }
        Ok(self)
    }
}

impl Claim {
    /// The real, absolute path of what was first claimed.
    ///
    /// This does no I/O. What is done with the path is not confined to the
    /// dataset, and sees only the bytes of files that were flushed or closed.
    pub fn path(&self) -> &Utf8Path {
        &self.real
    }
}

impl Claim<Pathless> {
    pub(crate) fn listed(disk: &Arc<Disk>, standing: Standing) -> Self {
        Self { disk: disk.clone(), standing, real: Pathless }
    }

    pub(crate) fn has_part_on(&self, disk: DiskId) -> bool {
        self.standing.parts.iter().any(|part| part.location.disk() == disk)
    }
}

impl<P> Claim<P> {
    /// The key that it was taken under.
    pub fn key(&self) -> &str {
        &self.standing.key.key
    }

    /// What it first claimed.
    pub fn location(&self) -> Location {
        self.standing.parts[0].location.clone()
    }

    /// The volumes that were added to it, in order.
    pub fn volumes(&self) -> Vec<Location> {
        let added = &self.standing.parts[1..];
        added.iter().map(|part| part.location.clone()).collect()
    }

    /// The name that `zfs` knows [`location`](Self::location) by.
    pub fn zfs_name(&self) -> String {
        self.location().zfs_name()
    }

    /// A lease under `consumer`'s name on the disk of
    /// [`location`](Self::location), even while that is releasing.
    ///
    /// # Errors
    ///
    /// If the disk is fenced.
    #[track_caller]
    pub fn lend(&self, consumer: impl AsRef<str>) -> Result<Lease> {
        let lender = self.standing.parts[0].hold.id();
        Lease::lent_by(
            &self.disk,
            lender,
            Origin::here(consumer.as_ref().into()),
        )
    }

    /// Whether [`release_requested`](Self::release_requested) would return now.
    pub fn is_release_requested(&self) -> bool {
        self.standing.parts.iter().any(|Part { location, hold }| {
            hold.gate().is_requested(None, Some(&location.innermost_dataset()))
        })
    }

    /// Returns once the owner wants one of the disks back, or has withdrawn one
    /// of the datasets. The future neither borrows the claim nor holds a disk.
    ///
    /// Cancel-safe.
    pub fn release_requested(
        &self,
    ) -> impl Future<Output = ()> + Send + use<P> {
        release_requested(&self.standing.parts)
    }

    /// Says that the use has ended. The disks are let go once no other handle
    /// remains. This never ends a newer claim with the same name.
    pub fn retract(self) {
        self.disk.gate.retract_claim(&self.standing);
    }
}

fn release_requested(parts: &[Part]) -> impl Future<Output = ()> + use<> {
    let requests = parts.iter().map(|Part { location, hold }| {
        let (gate, name) = (hold.gate().clone(), location.innermost_dataset());
        Box::pin(async move { gate.requested(None, Some(&name)).await })
            as Signal<'_>
    });
    first_of(requests.collect())
}

impl<P> fmt::Debug for PendingClaim<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, location) = (&self.key.key, &self.parts[0].location);
        write!(f, "PendingClaim({key:?}, {location})")
    }
}

impl<P> fmt::Debug for Claim<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Claim({:?}, {})", self.key(), self.location())
    }
}
