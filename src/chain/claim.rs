//! Claims: holds that stand for a use outside this process's control.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use camino::Utf8Path;

use super::{Lease, LeasedPath, Mode};
use crate::count::{Admission, ClaimHandle, ClaimRecord, Origin, Part, Role};
use crate::io::{Access, Disk, Use};
use crate::names::{ErrorKind, Location, ReleaseRequest, Result};
use crate::tasks::{Signal, first_of};
use crate::threads::timer;

/// A claim whose use has not begun. It holds its disks, and **dropping it lets
/// go**, so `?` and cancellation strand nothing. No fence ends it.
///
/// Gather everything that a zone needs, and call [`begin`](Self::begin) just
/// before the first step that leaves something behind, such as installing it.
///
/// One that is never begun holds a disk around work that a fence cannot stop,
/// such as a write to a raw device. Move it into the task or blocking closure
/// that does the work, so that it outlasts a caller who is cancelled.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(2).await;
/// # let instances = sled.registry().consumer("instances");
/// # let zvol = sled.location(sled.disk_ids()[1], DatasetName::LOCAL_STORAGE.child("vol")?);
/// let claim = instances.prepare_zone_claim("oxz_vm")?.with_volume(&zvol)?.begin();
/// assert_eq!(claim.volumes(), [zvol]);
/// # Ok(()) }
/// ```
#[must_use = "dropping a pending claim lets go of it"]
pub struct PendingClaim {
    /// The disk of the first part.
    disk: Arc<Disk>,
    pub(crate) record: ClaimRecord,
}

/// A record that the kernel or another program uses some datasets, such as a
/// zone's root and its volumes. None of those can be destroyed, nor a dataset
/// that encloses one. A volume also covers the datasets nested in it, and a
/// root does not.
///
/// **Dropping this handle does not end the claim**, and neither does a panic or
/// a fence, so a zone that fails to halt keeps its disks. The claim ends when it
/// is [retracted](Self::retract), or when
/// [`reconcile_claims`](crate::Consumer::reconcile_claims) finds that its use is
/// gone. Its disks are let go once every handle has been dropped too, so a path
/// is good for as long as it can be borrowed.
///
/// A claim lasts only as long as this process. After a restart,
/// [claim again](crate::Recovery::claim) whatever survived.
///
/// ```
/// # use disk_lease::testing::TestSled;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (instances, id) = (sled.registry().consumer("instances"), sled.disk_ids()[0]);
/// # let (boot_zone, halt_zone) = (|_: &camino::Utf8Path| (), || ());
/// let claim = instances.prepare_zone_claim("oxz_vm")?.begin();
/// boot_zone(claim.path().await?);
///
/// let release = sled.expunge(id).await;
/// claim.release_requested().await;
/// halt_zone();
/// claim.retract();
/// let proof = release.relinquished().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a claim stands until it is retracted"]
pub struct Claim {
    /// The disk of the first part.
    pub(crate) disk: Arc<Disk>,
    pub(crate) handle: ClaimHandle,
}

impl<M: Mode> LeasedPath<'_, M> {
    /// Claims the path, which need not exist yet. Unlike
    /// [`Consumer::prepare_claim`](crate::Consumer::prepare_claim), this works
    /// while the disk is leaving, as for the snapshot that a last bundle reads.
    ///
    /// # Errors
    ///
    /// If its dataset is withdrawn, the lease is fenced, or the key is in use as
    /// for `Consumer::prepare_claim`.
    #[track_caller]
    pub fn prepare_claim(&self, key: impl AsRef<str>) -> Result<PendingClaim> {
        let lease = self.disk.lease;
        let (admission, origin) = (Admission::Lease(lease.id), lease.origin()?);
        let root = &self.location;
        PendingClaim::take(&lease.disk, admission, origin, key.as_ref(), root)
    }
}

impl PendingClaim {
    /// Claims `root`, unless the key is in use for other places.
    pub(crate) fn take(
        disk: &Arc<Disk>,
        admission: Admission,
        origin: Origin,
        key: &str,
        root: &Location,
    ) -> Result<Self> {
        disk.claims.check_key(&origin.consumer(), key, root)?;
        Self::new(disk, admission, origin, key, root, Role::Root)
    }

    /// Claims a first part, whether or not the key is in use.
    pub(crate) fn new(
        disk: &Arc<Disk>,
        admission: Admission,
        origin: Origin,
        key: &str,
        place: &Location,
        role: Role,
    ) -> Result<Self> {
        let mut record = ClaimRecord::new(origin.consumer(), key);
        record.add_part(&disk.gate, admission, origin, place, role)?;
        Ok(Self { disk: disk.clone(), record })
    }

    /// Adds a zvol or a delegated dataset, on any managed disk. It need not be
    /// offered.
    ///
    /// # Errors
    ///
    /// If the volume is withdrawn, or its disk is not managed. The rest of the
    /// claim is then let go.
    #[track_caller]
    pub fn with_volume(mut self, volume: &Location) -> Result<Self> {
        let disk = (self.disk.neighbours)(volume.pool());
        let disk =
            disk.filter(|disk| volume.is_on(&disk.spec)).ok_or_else(|| {
                ErrorKind::UnmanagedDisk.error_at("claim", volume)
            })?;
        let origin = Origin::here(self.record.id.consumer.clone());
        self.record.add_part(
            &disk.gate,
            Admission::Newcomer,
            origin,
            volume,
            Role::Volume,
        )?;
        Ok(self)
    }

    /// Says that the use may now begin, so that dropping no longer lets go.
    ///
    /// A retry makes a new claim, even with the same key and place. The earlier
    /// one stands until it too is retracted.
    pub fn begin(self) -> Claim {
        Claim { handle: self.disk.claims.begin(self.record), disk: self.disk }
    }

    /// Like [`Claim::release_requested`].
    pub fn release_requested(
        &self,
    ) -> impl Future<Output = Option<ReleaseRequest>> + Send + use<> {
        release_requested(&self.record)
    }

    /// Like [`Claim::path`], so that a failure comes before the claim begins.
    pub(crate) async fn find_path(&self) -> Result<&Utf8Path> {
        path(&self.disk, &self.record).await
    }
}

impl Claim {
    /// The key that it was taken under.
    pub fn key(&self) -> &str {
        &self.handle.id.key
    }

    /// The claim's root, which is the place that it was prepared for.
    pub fn location(&self) -> Location {
        self.handle.root().location.clone()
    }

    /// The volumes that were added to it, in order.
    pub fn volumes(&self) -> Vec<Location> {
        self.handle.locations().skip(1).cloned().collect()
    }

    /// The real, absolute path of [`location`](Self::location).
    ///
    /// The first call that succeeds finds where the dataset is mounted, and later
    /// ones repeat its answer. A zone's root that is not mounted yet is given its
    /// place in the parent's directory, where installing the zone will create it.
    ///
    /// What is done with the path is not confined to the dataset, and sees only
    /// the bytes of files that were flushed or closed. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for an operation on a [`LeasedPath`]. In particular, the dataset must
    /// be offered and mounted, so a zvol has no path.
    pub async fn path(&self) -> Result<&Utf8Path> {
        path(&self.disk, &self.handle).await
    }

    /// A lease under `consumer`'s name on the disk of
    /// [`location`](Self::location), even while that is releasing.
    ///
    /// # Errors
    ///
    /// If the disk is fenced.
    #[track_caller]
    pub fn lend(&self, consumer: impl AsRef<str>) -> Result<Lease> {
        let origin = Origin::here(consumer.as_ref().into());
        Lease::lent_by(&self.disk, self.handle.root().hold.id(), origin)
    }

    /// What the owner is asking of the claim now, if anything.
    pub fn release_request(&self) -> Option<ReleaseRequest> {
        self.handle.requests().next().map(Arc::unwrap_or_clone)
    }

    /// Returns the request once one of the claim's disks is expunged, lost or
    /// failed, or one of its datasets is withdrawn. Returns `None` once the
    /// claim has ended.
    ///
    /// The future neither borrows the claim nor holds a disk. To wait on many
    /// claims, use [`next_request`](crate::Consumer::next_request). Cancel-safe.
    pub fn release_requested(
        &self,
    ) -> impl Future<Output = Option<ReleaseRequest>> + Send + use<> {
        release_requested(&self.handle)
    }

    /// Has [`next_request`](crate::Consumer::next_request) give this claim again
    /// after `delay`, if it is still asked for. Call it when a halt has failed,
    /// or when you have passed the request on to the zone's own task. Then drop
    /// this handle, which would hold the disk.
    pub fn ask_again_after(&self, delay: Duration) {
        timer::after(delay, self.handle.reminder());
    }

    /// Says that the use has ended. The disks are let go once no other handle
    /// remains. This ends no other claim, even one with the same key.
    pub fn retract(self) {
        self.disk.claims.retract(&self.handle);
    }
}

async fn path<'a>(
    disk: &Arc<Disk>,
    claim: &'a ClaimRecord,
) -> Result<&'a Utf8Path> {
    if let Some(path) = claim.path.get() {
        return Ok(path);
    }
    let Part { location, hold, .. } = claim.root();
    let origin = Origin::here(claim.id.consumer.clone());
    let lease = Lease::lent_by(disk, hold.id(), origin)?;
    let find = |at: &Access| {
        let mounts = &at.disk.mounts;
        match mounts.checked_path(&at.location) {
            Err(fault)
                if fault.kind() == ErrorKind::NotMounted
                    && let Some(place) = at.location.zone_mount_point() =>
            {
                mounts.checked_path(&place)
            }
            outcome => outcome,
        }
    };
    let root = lease.disk().path(location)?;
    let path = root.run("find", Use::Reads, find).await?;
    Ok(claim.path.get_or_init(|| path))
}

fn release_requested(
    claim: &ClaimRecord,
) -> impl Future<Output = Option<ReleaseRequest>> + Send + use<> {
    // The end comes first, so that a claim that has ended is never asked.
    let mut is_retracted = claim.is_retracted.subscribe();
    let mut signals: Vec<Signal<'_, _>> = vec![Box::pin(async move {
        _ = is_retracted.wait_for(|is_retracted| *is_retracted).await;
        None
    })];
    for Part { hold, cover, .. } in &claim.parts {
        let request = hold.gate().clone().claim_requested(cover.clone());
        signals.push(Box::pin(async { Some(request.await) }));
    }
    first_of(signals)
}

/// Handles are equal if they are to the same claim.
impl PartialEq for Claim {
    fn eq(&self, other: &Self) -> bool {
        self.handle.id == other.handle.id
    }
}

impl Eq for Claim {}

impl fmt::Debug for PendingClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ClaimRecord { id, parts, .. } = &self.record;
        write!(f, "PendingClaim({:?}, {})", id.key, parts[0].location)
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Claim({:?}, {})", self.key(), self.location())
    }
}
