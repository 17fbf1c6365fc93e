//! Waiting for a dataset to be let go, and the proof that it was.

use std::fmt;
use std::time::Duration;

use super::proof::{Handle, Proof};
use super::{Blockers, ReleaseError};
use crate::audit::AuditReport;
use crate::names::{DatasetName, DiskId, Location};

/// The withdrawal of a dataset: a [`Release`](crate::Release) for it and those
/// nested in it.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// let withdrawal = registry.withdraw_dataset(id, DatasetName::DEBUG)?;
/// let proof = withdrawal.withdrawn().await?;
/// println!("{} can be remounted", proof.zfs_name());
/// drop(proof);
/// registry.offer_dataset(id, DatasetName::DEBUG).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Withdrawal(pub(super) Handle);

/// Proof that a dataset was let go. While it exists, the dataset stays
/// withdrawn. [`Registry::destroy_dataset`](crate::Registry::destroy_dataset)
/// lends one, and keeps it until its closure ends. A [`Withdrawal`] gives one
/// for other work, such as a remount.
///
/// ```
/// fn destroy(proof: &disk_lease::Withdrawn) -> std::process::Command {
///     let mut command = std::process::Command::new("zfs");
///     command.arg("destroy").arg(proof.zfs_name());
///     command
/// }
/// ```
#[must_use = "a proof keeps its dataset out of use only while it exists"]
pub struct Withdrawn(pub(super) Proof);

impl Withdrawal {
    /// Like [`Release::blockers`](crate::Release::blockers). A lease counts
    /// only while it has a file or an operation in the dataset.
    pub fn blockers(&self) -> Blockers {
        self.0.blockers()
    }

    /// Like [`Release::relinquished`](crate::Release::relinquished).
    ///
    /// # Errors
    ///
    /// If the dataset is no longer withdrawn.
    pub async fn withdrawn(&self) -> Result<Withdrawn, ReleaseError> {
        self.0.proof().await.map(Withdrawn)
    }

    /// Like [`Release::relinquished_within`](crate::Release::relinquished_within).
    ///
    /// # Errors
    ///
    /// Also [`ReleaseError::TimedOut`], with the blockers.
    pub async fn withdrawn_within(
        &self,
        timeout: Duration,
    ) -> Result<Withdrawn, ReleaseError> {
        self.0.proof_within(timeout).await.map(Withdrawn)
    }

    /// Like [`Release::fence`](crate::Release::fence), for the files in the
    /// dataset. Leases go on.
    pub fn fence(&self) {
        self.0.fence();
    }
}

impl Withdrawn {
    /// The disk.
    pub fn disk_id(&self) -> DiskId {
        self.0.handle.target.disk
    }

    /// The dataset.
    pub fn dataset(&self) -> &DatasetName {
        dataset_of(&self.0.handle)
    }

    /// The name that `zfs` knows the dataset by.
    pub fn zfs_name(&self) -> String {
        let pool = self.0.handle.target.pool;
        Location::new(self.disk_id(), pool, self.dataset().clone()).zfs_name()
    }

    /// What the audit could see.
    pub fn audit(&self) -> &AuditReport {
        &self.0.audit
    }
}

fn dataset_of(handle: &Handle) -> &DatasetName {
    handle.target.dataset.as_ref().expect("a withdrawal is of a dataset")
}

impl fmt::Debug for Withdrawal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Withdrawal({})", dataset_of(&self.0))
    }
}

impl fmt::Debug for Withdrawn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Withdrawn({})", self.zfs_name())
    }
}
