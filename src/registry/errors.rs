//! The errors that the owner sees. A refused call changes nothing.

use std::io;

use super::Blockers;
use crate::names::{DatasetName, DiskId, Generation, PoolName};

/// Why [`use_only_these_disks`](crate::Registry::use_only_these_disks) refused.
///
/// ```
/// # use disk_lease::{Generation, IntentError, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// let refused = sled.registry().check_intent(Generation(0), []);
/// assert!(matches!(refused, Err(IntentError::Outdated { .. })));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IntentError {
    /// The registry has a newer generation.
    #[error("generation {requested} is older than generation {current}")]
    Outdated {
        /// The generation given.
        requested: Generation,
        /// The registry's.
        current: Generation,
    },
    /// The registry has this generation, with other disks.
    #[error("generation {0} was already given, with other disks")]
    Changed(Generation),
    /// An id is listed twice, or is an adopted M.2's.
    #[error("two disks have the id {0}")]
    DuplicateId(DiskId),
    /// An M.2 or the ramdisk is listed. Those need only adoption.
    #[error("disk {0} is not a U.2")]
    NotU2(DiskId),
    /// More disks are listed than any sled has.
    #[error("more than {limit} disks are listed")]
    TooManyDisks {
        /// The most that may be.
        limit: usize,
    },
}

/// Why the registry refused a fact about a disk or dataset.
///
/// ```
/// # use disk_lease::{FactError, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// sled.expunge(id).await;
/// let import = registry.import(sled.spec(id), async || std::io::Result::Ok(()));
/// assert_eq!(import.await.unwrap_err(), FactError::NotWanted(id));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FactError {
    /// The disk has never been adopted, or has been let go.
    #[error("disk {0} is not adopted")]
    NotAdopted(DiskId),
    /// The disk shares an id, a pool or hardware with one that is in use, and
    /// differs in another of them.
    #[error(
        "disk {disk} with pool {pool} shares an id, pool or hardware with disk \
         {other} with pool {other_pool}, which is in use"
    )]
    Conflict {
        /// The disk given.
        disk: DiskId,
        /// Its pool.
        pool: PoolName,
        /// The disk in use.
        other: DiskId,
        /// Its pool.
        other_pool: PoolName,
    },
    /// The current intent does not want the disk that would be imported.
    #[error("disk {0} is not wanted")]
    NotWanted(DiskId),
    /// An import of this disk, which has the same id, pool or hardware as the
    /// one given, has not ended.
    #[error("disk {0} is still being imported")]
    Importing(DiskId),
    /// A proof for this disk, which has the same id, pool or hardware as the
    /// one that would be imported, has not been dropped.
    #[error("disk {0} is being torn down")]
    BeingTornDown(DiskId),
    /// A dataset that encloses the one offered is withdrawn.
    #[error("cannot offer a dataset within {0}, which is withdrawn")]
    ParentWithdrawn(DatasetName),
    /// A [destroy](crate::Registry::destroy_dataset) of the dataset is running, or
    /// is waiting for the dataset's users to let go.
    #[error("cannot offer {0} while it is being destroyed")]
    ProofHeld(DatasetName),
    /// A first offer could not read the mount table, for this reason.
    #[error("cannot offer a dataset: {0}")]
    MountTable(String),
    /// The tokio runtime shut down under the owner's closure. If that had
    /// started, its disk stays held, since its work may be running on.
    #[error("the runtime has shut down")]
    RuntimeEnded,
}

/// Why a [`Release`](crate::Release) or [`Withdrawal`](crate::Withdrawal) gave
/// no proof, or teardown did not finish.
///
/// ```
/// # use disk_lease::{ReleaseError, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// let release = sled.expunge(id).await;
/// drop(release.relinquished().await?);
/// sled.restore(id).await;
/// assert_eq!(release.relinquished().await.unwrap_err(), ReleaseError::BackInUse);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReleaseError {
    /// The deadline passed. Waiting again is fine.
    #[error("still in use:\n{0}")]
    TimedOut(Blockers),
    /// The dataset to destroy is in use. The timeout was zero, so nobody was asked
    /// to let go, and nobody was waited for.
    #[error("it is busy:\n{0}")]
    Busy(Blockers),
    /// A claim covers the dataset to destroy. Its holder has not been asked to
    /// let go, so waiting is of no use.
    #[error("it is claimed:\n{0}")]
    Claimed(Blockers),
    /// The disk's id, pool or hardware is back in use, or the dataset is no
    /// longer withdrawn.
    #[error("it has been put back into use")]
    BackInUse,
    /// The registry has dropped its record, to make room for newer ones.
    #[error("its record has been dropped")]
    Forgotten,
    /// The dataset to destroy is on no adopted disk, or the runtime has ended.
    #[error(transparent)]
    Refused(#[from] FactError),
    /// The pool was said to be exported, and the mount table disagrees. Ask its
    /// release for another proof, and export it again.
    #[error("{0} is still mounted")]
    StillMounted(PoolName),
    /// The export could not be confirmed, for this reason.
    #[error("cannot confirm the export: {0}")]
    MountTable(String),
}

impl From<IntentError> for io::Error {
    fn from(error: IntentError) -> Self {
        Self::new(io::ErrorKind::InvalidInput, error)
    }
}

impl From<FactError> for io::Error {
    fn from(error: FactError) -> Self {
        Self::other(error)
    }
}

impl From<ReleaseError> for io::Error {
    fn from(error: ReleaseError) -> Self {
        let kind = match error {
            ReleaseError::TimedOut(_) => io::ErrorKind::TimedOut,
            ReleaseError::Busy(_) | ReleaseError::Claimed(_) => {
                io::ErrorKind::ResourceBusy
            }
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
