//! What the registry reports.

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AuditReport;
use crate::count::Holder;
use crate::names::{DatasetName, DiskId, Generation, PoolName};

/// One consistent view of every disk. It displays as a table for operators.
///
/// ```
/// # use disk_lease::{DiskState, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let id = sled.disk_ids()[0];
/// let lease = sled.registry().consumer("probes").lease(id)?;
/// sled.expunge(id).await;
///
/// let inventory = sled.registry().inventory();
/// assert!(matches!(inventory.disks[0].state, DiskState::Releasing { .. }));
/// assert_eq!(inventory.disks[0].holders[0].consumer(), Some("probes"));
/// assert!(inventory.relinquished_through < inventory.generation);
/// println!("{inventory}");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "One consistent view of every disk.")]
#[non_exhaustive]
pub struct Inventory {
    /// The newest intent, if any has been given.
    pub generation: Option<Generation>,
    /// Every disk removed at this generation or before is relinquished.
    ///
    /// It is absent until recovery is finished, and while a pool that was
    /// found unwanted is releasing, since nothing says when that one was
    /// removed.
    pub relinquished_through: Option<Generation>,
    /// Whether the owner has declared recovery finished.
    pub recovery_finished: bool,
    /// Each disk that is wanted, adopted or among the last 1,024 relinquished,
    /// in order of id.
    pub disks: Vec<DiskStatus>,
}

/// One disk's part of the inventory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DiskStatus {
    /// The disk.
    pub id: DiskId,
    /// Its pool.
    pub pool: PoolName,
    /// How far it has come.
    #[serde(flatten)]
    pub state: DiskState,
    /// What uses it, under this adoption or an earlier one.
    pub holders: Vec<Holder>,
    /// What else keeps it pending or releasing.
    pub waiting_for: Vec<Wait>,
    /// The datasets that it offers.
    pub datasets: Vec<DatasetName>,
    /// Its withdrawn datasets that have not yet drained.
    pub withdrawals: Vec<WithdrawalStatus>,
}

/// Where a disk stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum DiskState {
    /// Wanted or adopted, and not yet usable.
    Pending,
    /// Open to new leases.
    Managed,
    /// Closed to new leases, and not yet proved to be let go.
    Releasing {
        /// Why its release was first requested.
        cause: ReleaseCause,
        /// When that was.
        since: SystemTime,
        /// Whether the owner has fenced it.
        fenced: bool,
    },
    /// Let go.
    Relinquished {
        /// Why its release was first requested.
        cause: ReleaseCause,
        /// When it was relinquished.
        since: SystemTime,
        /// What the audit could see.
        audit: AuditReport,
    },
}

/// Why a disk's release was requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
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
}

/// Something other than a holder that a disk or dataset waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// The owner has not yet given any intent.
    Intent,
    /// The owner has not adopted the disk.
    Adoption,
    /// The owner has not declared recovery finished.
    Recovery,
    /// An earlier adoption of the same id, pool or hardware is still held.
    EarlierAdoption {
        /// The id that it had.
        disk: DiskId,
        /// The pool that it had.
        pool: PoolName,
    },
    /// A proof for an earlier adoption has not been dropped.
    Proof {
        /// The id that it had.
        disk: DiskId,
        /// The pool that it had.
        pool: PoolName,
    },
    /// The audit is running, or is about to look again.
    Audit,
    /// The last audit could not run. It is being retried.
    AuditFailed {
        /// Why.
        error: String,
    },
}

/// A withdrawn dataset that has not yet drained.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WithdrawalStatus {
    /// The dataset.
    pub dataset: DatasetName,
    /// When it was withdrawn.
    pub since: SystemTime,
    /// What delays it.
    #[serde(flatten)]
    pub blockers: Blockers,
}

/// Everything that delays a release. It displays a line for each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Blockers {
    /// What still uses the disk or dataset.
    pub holders: Vec<Holder>,
    /// What else the release waits for.
    pub waiting_for: Vec<Wait>,
}

pub(super) fn age(since: &SystemTime) -> Duration {
    // The sled's clock steps when it first synchronizes.
    since.elapsed().unwrap_or_default()
}
