//! The audit's setting, and the types in which it reports.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::count::Holder;
use crate::names::PoolName;

/// What one scan found for one scope.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Findings {
    pub(crate) holders: Vec<Holder>,
    pub(crate) uninspected: Vec<UninspectedProcess>,
    pub(crate) unanswered: Vec<Unanswered>,
    pub(crate) error: Option<String>,
}

impl Findings {
    pub(crate) fn is_pass(&self) -> bool {
        self.holders.is_empty()
            && self.unanswered.is_empty()
            && self.error.is_none()
    }
}

/// Whether to ask the kernel who else uses a disk.
///
/// ```
/// use disk_lease::{Audit, RegistryConfig};
///
/// let audit = if Audit::NATIVE_IS_SUPPORTED { Audit::Native } else { Audit::Off };
/// let config = RegistryConfig { audit, ..Default::default() };
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Audit {
    /// Read `/proc`, on Linux and illumos. Anywhere else this fails, so nothing
    /// is relinquished until the owner chooses `Off`.
    Native,
    /// Trust the count alone. Every proof says so.
    Off,
}

impl Audit {
    /// Whether [`Audit::Native`] works on this system. It is true on Linux and
    /// illumos, which are also the systems where
    /// [`require_mounts`](crate::RegistryConfig::require_mounts) works.
    pub const NATIVE_IS_SUPPORTED: bool = cfg!(any(
        target_os = "illumos",
        all(target_os = "linux", not(disk_lease_no_audit))
    ));
}

/// What the audit behind a proof could see.
///
/// ```
/// # use disk_lease::{AuditReport, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// let proof = sled.expunge(sled.disk_ids()[0]).await.relinquished().await?;
/// if let AuditReport::Passed { uninspected } = proof.audit() {
///     uninspected.iter().for_each(|p| println!("could not see into {}", p.pid));
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
#[schemars(description = "What the audit behind a proof could see.")]
pub enum AuditReport {
    /// No process that could be inspected was using the disk.
    Passed {
        /// The processes that could not be.
        uninspected: Vec<UninspectedProcess>,
    },
    /// The owner turned the audit off.
    Skipped,
    /// The pool is exported, so no process can be using it.
    Exported,
}

/// A process that the audit could not fully inspect, usually because it lacks
/// permission. See [`AuditReport`].
///
/// ```
/// use disk_lease::{AuditReport, UninspectedProcess};
///
/// let uninspected = vec![UninspectedProcess { pid: 1, command: None }];
/// let report = AuditReport::Passed { uninspected };
/// assert_eq!(report.to_string(), "passed with 1 uninspected");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "A process that the audit could not see into.")]
pub struct UninspectedProcess {
    /// The process.
    pub pid: u32,
    /// Its command name, unless that could not be read either.
    pub command: Option<String>,
}

/// Something that the audit gave up waiting for. A sick pool is the usual
/// cause, and need not be the one that is being audited.
///
/// ```
/// use disk_lease::Unanswered;
///
/// let stuck = Unanswered::Process { pid: 812, command: Some("cockroach".into()) };
/// assert_eq!(stuck.to_string(), r#"process 812 ("cockroach")"#);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[schemars(description = "Something that the audit gave up waiting for.")]
pub enum Unanswered {
    /// What a process has open or mapped. On illumos this includes a process
    /// that is stuck in exiting, and one with a zvol that cannot be identified.
    Process {
        /// The process.
        pid: u32,
        /// Its command name, unless it could not be read.
        command: Option<String>,
    },
    /// The mount table.
    MountTable,
    /// The links under `/dev/zvol`, which would tell whether an open device is
    /// one of this pool's zvols.
    Volumes {
        /// The pool.
        pool: PoolName,
    },
}

impl fmt::Display for AuditReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skipped => f.write_str("skipped"),
            Self::Exported => f.write_str("not needed"),
            Self::Passed { uninspected } => match uninspected.len() {
                0 => f.write_str("passed"),
                count => write!(f, "passed with {count} uninspected"),
            },
        }
    }
}

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process { pid, command: Some(command) } => {
                write!(f, "process {pid} ({command:?})")
            }
            Self::Process { pid, .. } => write!(f, "process {pid}"),
            Self::MountTable => f.write_str("the mount table"),
            Self::Volumes { pool } => write!(f, "the list of {pool}'s zvols"),
        }
    }
}
