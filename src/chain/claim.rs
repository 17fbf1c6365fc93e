//! Claims: holds that stand for a use outside this process's control.

use std::fmt;
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};

use super::Lease;
use crate::count::{ClaimTarget, HolderId, Origin, Voucher};
use crate::io::Disk;
use crate::names::{ErrorKind, Location, Result};

/// A record that the kernel, another program or unported code uses a disk. It
/// is the only source of a real path.
///
/// Take one before the use starts, and [`retract`](Self::retract) it once the
/// use is known to have ended, or never to have begun. **Dropping this handle
/// does not end the claim**, and neither does a panic or a fence, so a zone
/// that fails to halt keeps its disk.
///
/// A claim is named by its consumer, its disk and a key. Taking it again gives
/// another handle to the same claim, and any one `retract` ends it for all, so
/// give uses that can overlap different keys. A [`Consumer`](crate::Consumer)
/// can list and retract its claims without a handle. A claim lasts only as long
/// as this process: after a restart, [claim again](crate::Consumer::claim)
/// whatever survived.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (consumer, id) = (sled.registry().consumer("instances"), sled.disk_ids()[0]);
/// # let (boot_zone, halt_zone) = (|_: &camino::Utf8Path| (), || ());
/// let lease = consumer.lease(id)?;
/// let root = lease.disk().dataset(DatasetName::ZONE)?.nested("oxz_vm")?;
/// let claim = root.claim("oxz_vm")?;
/// lease.release();
/// boot_zone(claim.path()?);
///
/// let release = sled.expunge(id).await;
/// claim.release_requested().await;
/// halt_zone();
/// claim.retract();
/// release.relinquished().await?;
/// # Ok(()) }
/// ```
pub struct Claim {
    disk: Arc<Disk>,
    id: HolderId,
    key: String,
    location: Location,
    real_path: Option<Utf8PathBuf>,
}

impl Claim {
    pub(crate) fn take(
        disk: &Arc<Disk>,
        voucher: Voucher,
        origin: Origin,
        key: &str,
        target: ClaimTarget,
    ) -> Result<Self> {
        match disk.gate.claim(voucher, origin, key, &target) {
            Ok(id) => Ok(Self::new(disk, id, key.to_owned(), target)),
            Err(kind) => Err(kind.at("claim", &target.location)),
        }
    }

    pub(crate) fn new(
        disk: &Arc<Disk>,
        id: HolderId,
        key: String,
        ClaimTarget { location, has_path }: ClaimTarget,
    ) -> Self {
        let real_path = has_path.then(|| location.real_path(&disk.directory));
        Self { disk: disk.clone(), id, key, location, real_path }
    }

    /// The key that it was taken under.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// What it claims.
    pub fn location(&self) -> Location {
        self.location.clone()
    }

    /// The name that `zfs` knows the claimed dataset, zvol or snapshot by.
    pub fn zfs_name(&self) -> String {
        self.location.zfs_name()
    }

    /// The real, absolute path. Stop using it before you retract the claim.
    ///
    /// This does no I/O. What is done with the path is not confined to the
    /// dataset, and sees only the bytes of files that were flushed or closed.
    /// Fails for a volume, and once the claim has been retracted.
    pub fn path(&self) -> Result<&Utf8Path> {
        self.check("get the path of")?;
        let no_path =
            || ErrorKind::NoPath.at("get the path of", &self.location);
        self.real_path.as_deref().ok_or_else(no_path)
    }

    /// A lease on the disk under `consumer`'s name, even while it is releasing.
    #[track_caller]
    pub fn lend(&self, consumer: impl AsRef<str>) -> Result<Lease> {
        self.check("lend a lease from")?;
        Lease::lent_by(&self.disk, self.id, consumer.as_ref().into())
    }

    /// Whether [`release_requested`](Self::release_requested) would return now.
    pub fn is_release_requested(&self) -> bool {
        self.disk.gate.is_requested(self.id, None)
    }

    /// Returns once the owner wants the disk back or has withdrawn the claimed
    /// dataset, or at once if the claim was already retracted.
    ///
    /// Cancel-safe.
    pub async fn release_requested(&self) {
        self.disk.gate.requested(self.id, None).await;
    }

    /// Ends the claim. If it has ended already, this does nothing, even to a
    /// newer claim with the same key.
    pub fn retract(self) {
        self.disk.gate.release(self.id);
    }

    fn check(&self, action: &'static str) -> Result<()> {
        match self.disk.gate.is_held(self.id) {
            true => Ok(()),
            false => Err(ErrorKind::ClaimRetracted.at(action, &self.location)),
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Claim({:?}, {})", self.key, self.location)
    }
}
