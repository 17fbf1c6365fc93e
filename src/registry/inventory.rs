//! What the registry reports.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::audit::{AuditReport, Unanswered};
use crate::count::Holder;
use crate::names::{DatasetName, DiskId, Generation, PoolName, ReleaseCause};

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
    /// It is absent until recovery is finished, and while a pool that was found
    /// unwanted is releasing, since nothing says when that one was removed. It
    /// is also absent while a U.2 pool is mounted that is neither wanted nor
    /// adopted.
    pub relinquished_through: Option<Generation>,
    /// Every disk removed at this generation or before is exported, or has had
    /// its id, pool or hardware managed again. It is absent in the same cases.
    pub exported_through: Option<Generation>,
    /// Whether the owner has declared recovery finished.
    pub recovery_finished: bool,
    /// Each disk that is wanted, adopted or among the last 1,024 relinquished,
    /// in order of id.
    pub disks: Vec<DiskStatus>,
}

impl Inventory {
    /// How far a disk that `generation` removed has come, whatever other disks
    /// are doing.
    pub fn progress(&self, disk: DiskId, generation: Generation) -> Removal {
        if self.generation < Some(generation) || !self.recovery_finished {
            return Removal::NotApplied;
        }
        match self.disks.iter().find(|status| status.id == disk) {
            None => Removal::Unknown,
            Some(status) if status.wanted => Removal::Wanted,
            Some(status) => match status.state {
                DiskState::Exported { .. } => Removal::Exported,
                DiskState::Relinquished { .. } => Removal::Relinquished,
                DiskState::Stuck { .. } => Removal::Stuck,
                _ => Removal::Releasing,
            },
        }
    }
}

/// The answer of [`Inventory::progress`].
///
/// ```
/// # use disk_lease::{Generation, Removal, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let id = sled.disk_ids()[0];
/// let progress = || sled.registry().inventory().progress(id, Generation(2));
/// assert_eq!(progress(), Removal::NotApplied);
/// let proof = sled.expunge(id).await.relinquished().await?;
/// assert_eq!(progress(), Removal::Relinquished);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "How far a removed disk has come.")]
pub enum Removal {
    /// The sled has an older generation, or has not finished recovery.
    NotApplied,
    /// The sled's intent, which is at least that new, has the disk.
    Wanted,
    /// It has not been let go.
    Releasing,
    /// It is dead, and has missed its deadline. See [`DiskState::Stuck`].
    Stuck,
    /// It has been let go.
    Relinquished,
    /// It has been let go, and its pool exported.
    Exported,
    /// The sled has no record of it, as after a restart without it.
    Unknown,
}

/// One disk's part of the inventory.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// let status = registry.disk_status(id).unwrap();
/// assert!(status.wanted && status.datasets.contains(&DatasetName::DEBUG));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(description = "One disk's part of the inventory.")]
pub struct DiskStatus {
    /// The disk.
    pub id: DiskId,
    /// Its pool.
    pub pool: PoolName,
    /// Whether intent has it. An M.2 or the ramdisk is always wanted.
    pub wanted: bool,
    /// How far it has come.
    #[serde(flatten)]
    pub state: DiskState,
    /// What uses it, under this adoption or an earlier one.
    pub holders: Vec<Holder>,
    /// What else keeps it pending or releasing.
    pub waiting_for: Vec<Wait>,
    /// The datasets that it offers.
    pub datasets: Vec<DatasetName>,
    /// Its withdrawn datasets, whether or not they have been let go.
    pub withdrawals: Vec<WithdrawalStatus>,
}

/// Where a disk stands.
///
/// ```
/// # use disk_lease::{DiskState, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// registry.fail(id, "no key")?;
/// let state = registry.disk_status(id).unwrap().state;
/// assert_eq!(state, DiskState::Failed { reason: "no key".into() });
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
#[schemars(description = "Where a disk stands.")]
pub enum DiskState {
    /// Wanted or adopted, and not yet usable.
    Pending,
    /// The owner is importing its pool.
    Importing,
    /// Open to new leases.
    Managed,
    /// Wanted, and the owner could not manage it or the intent for it is
    /// impossible. It is closed to new leases, and the owner may try again.
    Failed {
        /// Why.
        reason: String,
    },
    /// Closed to new leases, and not yet proved to be let go.
    Releasing {
        /// Why its release was first requested.
        cause: ReleaseCause,
        /// When that was.
        since: SystemTime,
        /// Whether the owner has fenced it.
        fenced: bool,
    },
    /// Lost or failed, fenced over [`stuck_after`](crate::RegistryConfig::stuck_after)
    /// ago, and still held, though not by a claim. What holds it has probably
    /// hung on the dead device. This is not a proof, and the disk is
    /// relinquished as usual if its holders do end.
    Stuck {
        /// Why its release was first requested.
        cause: ReleaseCause,
        /// When that was.
        since: SystemTime,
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
    /// Let go, and the mount table listed none of its pool when last read.
    Exported {
        /// Why its release was first requested.
        cause: ReleaseCause,
        /// When it was exported.
        since: SystemTime,
    },
}

/// Something other than a holder that a disk or dataset waits for.
///
/// ```
/// # use disk_lease::{Generation, Wait, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// # let log = slog::Logger::root(slog::Discard, slog::o!());
/// let (restarted, recovery) = sled.pools().registry(&log);
/// restarted.use_only_these_disks(Generation(1), [sled.spec(id)])?;
/// assert_eq!(restarted.disk_status(id).unwrap().waiting_for, [Wait::Adoption]);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[schemars(
    description = "Something other than a holder that a disk or dataset waits for."
)]
pub enum Wait {
    /// The owner has not yet given any intent.
    Intent,
    /// The owner has not adopted the disk.
    Adoption,
    /// The owner has not finished importing the pool.
    Import,
    /// The owner has not finished destroying a dataset in the pool.
    Destroy {
        /// The dataset.
        dataset: DatasetName,
    },
    /// The owner has not declared recovery finished.
    Recovery,
    /// Another adoption of the same id, pool or hardware is not let go.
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
    /// The last audit gave up waiting for something. It is being retried.
    Unanswered {
        /// What did not answer.
        from: Unanswered,
    },
    /// The last audit could not run. It is being retried.
    AuditFailed {
        /// Why.
        error: String,
    },
}

/// A withdrawn dataset.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// registry.withdraw_dataset(id, DatasetName::DEBUG)?.withdrawn().await?;
/// assert!(registry.disk_status(id).unwrap().withdrawals[0].drained);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(description = "A withdrawn dataset.")]
pub struct WithdrawalStatus {
    /// The dataset.
    pub dataset: DatasetName,
    /// When it was withdrawn.
    pub since: SystemTime,
    /// Whether it has been let go. It stays withdrawn all the same.
    pub drained: bool,
    /// What delays it.
    #[serde(flatten)]
    pub blockers: Blockers,
}

/// Everything that delays a release. It displays a line for each.
///
/// ```
/// # use disk_lease::testing::TestSled;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// let lease = registry.consumer("probes").lease(id)?;
/// let blockers = sled.expunge(id).await.blockers();
/// assert!(blockers.to_string().starts_with("held by probes"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(description = "Everything that delays a release.")]
pub struct Blockers {
    /// What still uses the disk or dataset.
    pub holders: Vec<Holder>,
    /// What else the release waits for.
    pub waiting_for: Vec<Wait>,
}
