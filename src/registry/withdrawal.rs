//! Waiting for a dataset to be let go, and the proof that it was.

use std::fmt;
use std::time::Duration;

use super::proof::DrainHandle;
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
/// withdrawal.withdrawn().await?;
/// println!("it can be remounted");
/// registry.offer_dataset(id, DatasetName::DEBUG).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Withdrawal(pub(super) DrainHandle);

/// Proof that a dataset was let go, for the code that destroys it to demand.
///
/// Only [`Registry::destroy_dataset`](crate::Registry::destroy_dataset) lends one,
/// because only it keeps the dataset and its disk held until `zfs` has ended.
///
/// ```
/// fn destroy(proof: &disk_lease::Withdrawn) -> std::process::Command {
///     let mut command = std::process::Command::new("zfs");
///     command.arg("destroy").arg(proof.zfs_name());
///     command
/// }
/// ```
pub struct Withdrawn {
    pub(super) handle: DrainHandle,
    pub(super) audit: AuditReport,
}

impl Withdrawal {
    /// Like [`Release::blockers`](crate::Release::blockers). A lease counts
    /// only while it has a file or an operation in the dataset.
    pub fn blockers(&self) -> Blockers {
        self.0.blockers()
    }

    /// Returns once nothing uses the dataset, as
    /// [`Release::relinquished`](crate::Release::relinquished) does for a disk,
    /// and says what the audit could see. The dataset then stays unused until the
    /// owner offers it again. To destroy it, go on to
    /// [`destroy_dataset`](crate::Registry::destroy_dataset).
    ///
    /// # Errors
    ///
    /// If the dataset is no longer withdrawn.
    pub async fn withdrawn(&self) -> Result<AuditReport, ReleaseError> {
        self.0.proof().await
    }

    /// Like [`Release::relinquished_within`](crate::Release::relinquished_within).
    ///
    /// # Errors
    ///
    /// Also [`ReleaseError::TimedOut`], with the blockers.
    pub async fn withdrawn_within(
        &self,
        timeout: Duration,
    ) -> Result<AuditReport, ReleaseError> {
        self.0.proof_within(timeout).await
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
        self.handle.target.disk
    }

    /// The dataset.
    pub fn dataset(&self) -> &DatasetName {
        dataset_of(&self.handle)
    }

    /// The name that `zfs` knows the dataset by.
    pub fn zfs_name(&self) -> String {
        let pool = self.handle.target.pool;
        Location::new(self.disk_id(), pool, self.dataset().clone()).zfs_name()
    }

    /// What the audit could see.
    pub fn audit(&self) -> &AuditReport {
        &self.audit
    }
}

fn dataset_of(handle: &DrainHandle) -> &DatasetName {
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
