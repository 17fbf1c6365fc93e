//! The lease, which every other link borrows.

use std::fmt;
use std::sync::Arc;

use crate::count::{HolderId, Origin};
use crate::io::Disk;
use crate::names::{DiskId, ErrorKind, ReleaseRequest, Result};
use crate::tasks::run_until;

/// A hold on one disk, which is not relinquished until this is dropped.
///
/// A lease is owned, so it can move into a task or a struct. Everything that
/// does I/O borrows it, starting from [`Lease::disk`]. Dropping it never blocks
/// and needs no runtime.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (consumer, id) = (sled.registry().consumer("example"), sled.disk_ids()[0]);
/// let lease = consumer.lease(id)?.with_purpose("writing a log");
/// let task = tokio::spawn(async move {
///     let log = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
///     lease.release_requested().await;
///     log.write("stopping\n").await // A holder can still use the disk.
/// });
///
/// sled.expunge(id).await.relinquished().await?;
/// # task.await??; Ok(()) }
/// ```
#[must_use = "dropping a lease lets go of the disk"]
pub struct Lease {
    pub(crate) disk: Arc<Disk>,
    pub(super) id: HolderId,
}

impl Lease {
    pub(crate) fn take(
        disk: &Arc<Disk>,
        origin: Origin,
    ) -> Result<Self, ErrorKind> {
        Ok(Self { id: disk.gate.lease(origin)?, disk: disk.clone() })
    }

    pub(super) fn lent_by(
        disk: &Arc<Disk>,
        lender: HolderId,
        origin: Origin,
    ) -> Result<Self> {
        let action = || format!("lend disk {}", disk.spec.id());
        let id =
            disk.gate.lend(lender, origin).map_err(|k| k.error(action()))?;
        Ok(Self { disk: disk.clone(), id })
    }

    /// Tells operators, through inventory, what the lease is for.
    pub fn with_purpose(self, purpose: impl AsRef<str>) -> Self {
        self.disk.gate.set_purpose(self.id, purpose.as_ref().into());
        self
    }

    /// The id of the disk.
    pub fn disk_id(&self) -> DiskId {
        self.disk.spec.id()
    }

    /// Another lease on the disk, listed under `consumer`'s name.
    ///
    /// This works while the disk is releasing, so that a holder can get help in
    /// letting go. The new lease outlives this one.
    ///
    /// # Errors
    ///
    /// If this lease is fenced.
    #[track_caller]
    pub fn lend(&self, consumer: impl AsRef<str>) -> Result<Lease> {
        Self::lent_by(
            &self.disk,
            self.id,
            Origin::here(consumer.as_ref().into()),
        )
    }

    /// Whether the owner wants the disk back.
    pub fn is_release_requested(&self) -> bool {
        self.disk.gate.request(self.id, None).is_some()
    }

    /// Returns once the owner wants the disk back: at once, if it already does.
    ///
    /// Cancel-safe.
    pub async fn release_requested(&self) -> ReleaseRequest {
        self.disk.gate.requested(self.id, None).await
    }

    /// Runs `work` until the owner wants the disk back, and then drops it. As
    /// cancel-safe as `work` is.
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

    /// Lets go, as dropping does.
    ///
    /// This compiles only if nothing still borrows the lease. Work in flight,
    /// leases lent on and claims keep the disk held under their own names.
    pub fn release(self) {}

    /// The caller, as a new holder under this lease's consumer. Fails once the
    /// lease is fenced.
    #[track_caller]
    pub(super) fn origin(&self) -> Result<Origin> {
        let action = || format!("use disk {}", self.disk_id());
        let consumer = self.disk.gate.consumer(self.id);
        Ok(Origin::here(consumer.map_err(|kind| kind.error(action()))?))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.disk.gate.let_go(self.id);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({})", self.disk.spec.pool())
    }
}
