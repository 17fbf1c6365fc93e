//! Waiting for a disk or dataset to be let go, and the proofs that it was.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::adoption::Releasing;
use super::drain::Drain;
use super::state::Shared;
use super::watch::Changes;
use super::{AuditReport, Blockers, ReleaseCause, ReleaseError};
use crate::names::{DatasetName, DiskId, PoolName};

/// The release of one adoption of a disk. Dropping this changes nothing.
///
/// ```
/// # use disk_lease::{ReleaseError, testing::TestSled};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let id = sled.disk_ids()[0];
/// std::mem::forget(sled.registry().consumer("leaky").lease(id)?);
/// let release = sled.expunge(id).await;
///
/// let patience = Duration::from_millis(10);
/// if let Err(ReleaseError::TimedOut(blockers)) =
///     release.relinquished_within(patience).await
/// {
///     assert_eq!(blockers.holders[0].consumer(), Some("leaky"));
///     release.fence();
/// }
/// let proof = release.relinquished().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Release {
    waiter: Waiter,
    cause: ReleaseCause,
}

/// Proof that a disk was let go, for teardown code to demand.
///
/// When the disk was relinquished, no lease, file, operation or claim held the
/// disk, and the audit found no process using it. While it exists, neither the
/// disk's id, its pool nor its hardware is managed again, so drop it when
/// teardown is done.
///
/// ```
/// fn export(proof: &disk_lease::Relinquished) -> std::process::Command {
///     let mut command = std::process::Command::new("zpool");
///     command.arg("export").arg(proof.pool().to_string());
///     command
/// }
/// ```
pub struct Relinquished {
    proof: Proof,
    cause: ReleaseCause,
}

/// The withdrawal of a dataset: a [`Release`] for it and those nested in it.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let id = sled.disk_ids()[0];
/// let bundle = DatasetName::DEBUG.child("bundle-1")?;
/// let withdrawal = sled.registry().withdraw_dataset(id, bundle)?;
/// let proof = withdrawal.withdrawn().await?;
/// println!("zfs destroy {}", proof.zfs_name());
/// proof.destroyed();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Withdrawal {
    waiter: Waiter,
    dataset: DatasetName,
}

/// Proof that a dataset was let go. While it exists, the dataset cannot be
/// offered again. See [`Withdrawal`].
pub struct Withdrawn {
    proof: Proof,
    dataset: DatasetName,
}

#[derive(Clone)]
struct Waiter {
    shared: Arc<Shared>,
    drain: Arc<Drain>,
}

struct Proof {
    waiter: Waiter,
    audit: AuditReport,
}

impl Release {
    pub(super) fn new(shared: &Arc<Shared>, (cause, drain): Releasing) -> Self {
        Self { waiter: Waiter { shared: shared.clone(), drain }, cause }
    }

    /// The disk.
    pub fn disk_id(&self) -> DiskId {
        self.waiter.drain.disk.spec.id()
    }

    /// Its pool.
    pub fn pool(&self) -> PoolName {
        self.waiter.drain.disk.spec.pool()
    }

    /// Why its release was first requested.
    pub fn cause(&self) -> ReleaseCause {
        self.cause
    }

    /// What delays the release now. Being empty is not a proof.
    pub fn blockers(&self) -> Blockers {
        self.waiter.blockers()
    }

    /// Returns a proof once recovery is finished, nothing holds the disk, and
    /// the audit has passed. Fails if the disk is back in use by then. Keep
    /// the proof until teardown is done.
    ///
    /// Cancel-safe.
    pub async fn relinquished(&self) -> Result<Relinquished, ReleaseError> {
        Ok(Relinquished {
            proof: self.waiter.proof().await?,
            cause: self.cause,
        })
    }

    /// Like [`relinquished`](Self::relinquished), and fails with the blockers
    /// after `timeout`. Needs a tokio runtime with timers.
    pub async fn relinquished_within(
        &self,
        timeout: Duration,
    ) -> Result<Relinquished, ReleaseError> {
        let proof = self.waiter.proof_within(timeout).await?;
        Ok(Relinquished { proof, cause: self.cause })
    }

    /// Cuts off the holders that have not let go, without their help.
    ///
    /// Every lease ends. Each open file has its accepted bytes written and is
    /// closed. Later operations, loans and claims fail with
    /// [`ErrorKind::Fenced`](crate::ErrorKind::Fenced). Existing claims, child
    /// processes, outside processes and operations already accepted still delay
    /// the proof.
    ///
    /// Does not block, and does nothing once this release is over.
    pub fn fence(&self) {
        self.waiter.fence();
    }
}

impl Relinquished {
    /// The disk.
    pub fn disk_id(&self) -> DiskId {
        self.proof.waiter.drain.disk.spec.id()
    }

    /// Its pool.
    pub fn pool(&self) -> PoolName {
        self.proof.waiter.drain.disk.spec.pool()
    }

    /// Why its release was first requested.
    pub fn cause(&self) -> ReleaseCause {
        self.cause
    }

    /// What the audit could see.
    pub fn audit(&self) -> &AuditReport {
        &self.proof.audit
    }
}

impl Withdrawal {
    pub(super) fn new(
        shared: &Arc<Shared>,
        dataset: DatasetName,
        drain: Arc<Drain>,
    ) -> Self {
        Self { waiter: Waiter { shared: shared.clone(), drain }, dataset }
    }

    /// Like [`Release::blockers`]. A lease counts only while it has a file or
    /// an operation in the dataset.
    pub fn blockers(&self) -> Blockers {
        self.waiter.blockers()
    }

    /// Like [`Release::relinquished`].
    pub async fn withdrawn(&self) -> Result<Withdrawn, ReleaseError> {
        let proof = self.waiter.proof().await?;
        Ok(Withdrawn { proof, dataset: self.dataset.clone() })
    }

    /// Like [`Release::relinquished_within`].
    pub async fn withdrawn_within(
        &self,
        timeout: Duration,
    ) -> Result<Withdrawn, ReleaseError> {
        let proof = self.waiter.proof_within(timeout).await?;
        Ok(Withdrawn { proof, dataset: self.dataset.clone() })
    }

    /// Like [`Release::fence`], for the files in the dataset. Leases go on.
    pub fn fence(&self) {
        self.waiter.fence();
    }
}

impl Withdrawn {
    /// Says that the dataset has been destroyed. Once no other proof remains,
    /// its name is as if never offered or withdrawn, and so can be created
    /// again.
    pub fn destroyed(self) {
        let Waiter { shared, drain } = &self.proof.waiter;
        shared.update(|_| drain.mark_destroyed());
    }

    /// The disk.
    pub fn disk_id(&self) -> DiskId {
        self.proof.waiter.drain.disk.spec.id()
    }

    /// The dataset.
    pub fn dataset(&self) -> &DatasetName {
        &self.dataset
    }

    /// The name that `zfs` knows the dataset by.
    pub fn zfs_name(&self) -> String {
        self.proof.waiter.drain.disk.root(self.dataset.clone()).zfs_name()
    }

    /// What the audit could see.
    pub fn audit(&self) -> &AuditReport {
        &self.proof.audit
    }
}

impl Waiter {
    fn blockers(&self) -> Blockers {
        self.shared.read().blockers(&self.drain)
    }

    fn fence(&self) {
        self.shared.update(|state| state.fence(&self.drain));
    }

    async fn proof(&self) -> Result<Proof, ReleaseError> {
        let mut changes = Changes::from_now(&self.shared);
        loop {
            match self.try_proof() {
                Some(outcome) => return outcome,
                None => changes.next().await,
            }
        }
    }

    async fn proof_within(
        &self,
        timeout: Duration,
    ) -> Result<Proof, ReleaseError> {
        if let Ok(outcome) = tokio::time::timeout(timeout, self.proof()).await {
            return outcome;
        }
        // In this order, a release that ends just now is not a timeout with no
        // cause.
        let blockers = self.blockers();
        self.try_proof().unwrap_or(Err(ReleaseError::TimedOut(blockers)))
    }

    fn try_proof(&self) -> Option<Result<Proof, ReleaseError>> {
        // Holds off re-adoption, which looks for proofs before it voids the
        // drain.
        let _state = self.shared.read();
        let audit = self.drain.add_proof()?;
        Some(audit.map(|audit| Proof { waiter: self.clone(), audit }))
    }
}

impl Drop for Proof {
    fn drop(&mut self) {
        let Waiter { shared, drain } = &self.waiter;
        shared.update(|state| {
            drain.remove_proof();
            if drain.is_destroyed() {
                state.forget_withdrawal(drain);
            }
        });
    }
}

impl fmt::Debug for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Release({}, {})", self.disk_id(), self.cause)
    }
}

impl fmt::Debug for Relinquished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Relinquished({}, {})", self.disk_id(), self.cause)
    }
}

impl fmt::Debug for Withdrawal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Withdrawal({})", self.dataset)
    }
}

impl fmt::Debug for Withdrawn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Withdrawn({})", self.zfs_name())
    }
}
