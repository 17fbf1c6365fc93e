//! What a holder is told when it is asked to let go.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DatasetName, DiskId, Error, ErrorKind, Generation};

/// A request to let go, which says of what, and why.
///
/// ```
/// # use disk_lease::{ReleaseCause, ReleaseRequest, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, disk) = (sled.registry(), sled.disk_ids()[0]);
/// let lease = registry.consumer("example").lease(disk)?;
/// registry.lose(disk)?;
/// let cause = ReleaseCause::Lost;
/// assert_eq!(lease.release_requested().await, ReleaseRequest::Disk { disk, cause });
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReleaseRequest {
    /// The whole disk is leaving.
    Disk {
        /// The disk.
        disk: DiskId,
        /// Why it is leaving.
        cause: ReleaseCause,
    },
    /// The owner has [withdrawn](crate::Registry::withdraw_dataset) a dataset.
    Withdrawal {
        /// The dataset's disk.
        disk: DiskId,
        /// The dataset, which may enclose the one in use.
        dataset: DatasetName,
    },
    /// The owner is waiting to [destroy](crate::Registry::destroy_dataset) a
    /// dataset. A claim is never asked for this.
    Destroy {
        /// The dataset's disk.
        disk: DiskId,
        /// The dataset, which may enclose the one in use.
        dataset: DatasetName,
    },
}

impl ReleaseRequest {
    /// The error for work that was dropped because of this request.
    pub(crate) fn interrupted(self) -> Error {
        match self {
            Self::Disk { disk, .. } => {
                ErrorKind::Releasing.error(format!("keep using disk {disk}"))
            }
            Self::Withdrawal { dataset, .. }
            | Self::Destroy { dataset, .. } => {
                ErrorKind::Withdrawn.error(format!("keep using {dataset}"))
            }
        }
    }
}

impl fmt::Display for ReleaseRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk { disk, cause } => {
                write!(f, "disk {disk} is leaving ({cause})")
            }
            Self::Withdrawal { disk, dataset } => {
                write!(f, "{dataset} on disk {disk} is withdrawn")
            }
            Self::Destroy { disk, dataset } => {
                write!(f, "{dataset} on disk {disk} is to be destroyed")
            }
        }
    }
}

/// Why a disk's release was requested.
///
/// ```
/// # use disk_lease::{ReleaseCause, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// assert_eq!(registry.lose(id)?.cause(), ReleaseCause::Lost);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[schemars(description = "Why a disk's release was requested.")]
pub enum ReleaseCause {
    /// The control plane wanted it, and then did not.
    Expunged {
        /// The first intent seen without it.
        generation: Generation,
    },
    /// It was found on the sled, and no intent since has wanted it.
    Unwanted {
        /// The first intent that it was judged against.
        generation: Generation,
    },
    /// The hardware went away.
    Lost,
    /// It is present, and the owner could not manage it.
    Failed,
}

impl fmt::Display for ReleaseCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expunged { generation } => {
                write!(f, "expunged at generation {generation}")
            }
            Self::Unwanted { generation } => {
                write!(f, "found unwanted at generation {generation}")
            }
            Self::Lost => f.write_str("lost"),
            Self::Failed => f.write_str("failed"),
        }
    }
}
