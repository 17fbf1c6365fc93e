//! Holders as inventory shows them.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::holder::Activity;
use super::{Gate, Use};
use crate::names::{DatasetName, Location};

/// Something that uses a disk.
///
/// ```
/// # use disk_lease::{Holder, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// let lease = registry.consumer("probes").lease(id)?;
/// let holders = sled.expunge(id).await.blockers().holders;
/// assert!(matches!(holders[..], [Holder::Lease { released: false, .. }]));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[schemars(description = "Something that uses a disk.")]
pub enum Holder {
    /// A lease, or the work that one left in flight.
    Lease {
        /// The consumer that took it, or that it was lent to.
        consumer: String,
        /// What the consumer said it was for.
        purpose: Option<String>,
        /// The file, line and column that took it.
        call_site: String,
        /// How long ago it was taken.
        age: Duration,
        /// True once it is dropped or fenced, and only its work remains.
        released: bool,
        /// Files that are open, or still being written out and closed.
        open_files: Vec<Location>,
        /// Operations on paths that are queued or running, oldest first.
        operations: Vec<Operation>,
    },
    /// One part of a claim that has not been retracted, or still has a handle.
    Claim {
        /// The consumer that took it.
        consumer: String,
        /// The key that it was taken under, such as its zone's name.
        key: String,
        /// False once every handle has been dropped, as after a failed start.
        has_handle: bool,
        /// What it claims.
        location: Location,
        /// The file, line and column that took it.
        call_site: String,
        /// How long ago it was taken.
        age: Duration,
    },
    /// A leased command whose processes have not all ended.
    Command {
        /// The consumer that ran it.
        consumer: String,
        /// The program.
        program: String,
        /// The process, once it has started.
        pid: Option<u32>,
        /// The file, line and column that ran it.
        call_site: String,
        /// How long ago it was run.
        age: Duration,
    },
    /// A closure that has been lent a real path.
    RealPath {
        /// The consumer that lent it.
        consumer: String,
        /// The path.
        location: Location,
        /// The file, line and column that lent it.
        call_site: String,
        /// How long ago it was lent.
        age: Duration,
    },
    /// A process that the audit found, which may be this one.
    Process {
        /// The process.
        pid: u32,
        /// Its command name, unless it could not be read.
        command: Option<String>,
        /// How it uses the disk.
        uses: Vec<ProcessUse>,
    },
}

/// An operation that is queued or running.
///
/// ```
/// # use disk_lease::{Holder, Operation, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// # let lease = registry.consumer("example").lease(id)?;
/// if let Holder::Lease { operations, .. } = &registry.inventory().disks[0].holders[0] {
///     for Operation { action, location, age } in operations {
///         println!("has been trying to {action} {location} for {age:?}");
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "An operation that is queued or running.")]
pub struct Operation {
    /// What it does, such as `write`.
    pub action: String,
    /// The path that it is on.
    pub location: Location,
    /// How long ago it was accepted.
    pub age: Duration,
}

/// A way in which a process uses a disk.
///
/// ```
/// # use disk_lease::{DatasetName, Holder, ProcessUse, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// let unleased = std::fs::File::open(sled.dataset_dir(id, DatasetName::DEBUG))?;
/// let release = sled.expunge(id).await;
/// let waited = release.relinquished_within(std::time::Duration::ZERO).await;
/// if let [Holder::Process { uses, .. }] = &release.blockers().holders[..] {
///     assert_eq!(uses, &[ProcessUse::OpenFile]);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[schemars(description = "A way in which a process uses a disk.")]
pub enum ProcessUse {
    /// It has a descriptor open there.
    OpenFile,
    /// Its working directory is there.
    WorkingDirectory,
    /// Its root directory is there.
    RootDirectory,
    /// It runs a program from there.
    Program,
    /// It has a file there mapped.
    Mapping,
}

impl Holder {
    /// The consumer responsible. A process that the audit found has none.
    pub fn consumer(&self) -> Option<&str> {
        match self {
            Self::Lease { consumer, .. }
            | Self::Claim { consumer, .. }
            | Self::Command { consumer, .. }
            | Self::RealPath { consumer, .. } => Some(consumer),
            Self::Process { .. } => None,
        }
    }
}

impl Gate {
    /// Everything that holds the disk, or uses `dataset`, oldest first.
    pub(crate) fn holders(&self, dataset: Option<&DatasetName>) -> Vec<Holder> {
        let count = self.lock();
        let now = Instant::now();

        let mut work = HashMap::<_, (Vec<_>, Vec<_>)>::new();
        let guards = count.guards.iter().map(|(_, guard)| guard);
        for guard in guards.filter(|guard| guard.is_within(dataset)) {
            let (files, operations) = work.entry(guard.holder).or_default();
            let location = guard.location.clone();
            match guard.activity {
                Activity::OpenFile(_) => files.push(location),
                Activity::Operation { action, since } => {
                    let (action, age) = (action.to_owned(), now - since);
                    operations.push(Operation { action, location, age });
                }
            }
        }

        let mut holders: Vec<_> = count.holders.iter().collect();
        holders.retain(|(slot, holder)| {
            dataset.is_none_or(|name| {
                work.contains_key(slot)
                    || holder.covers().iter().any(|cover| cover.delays(name))
            })
        });
        holders.sort_by_key(|(_, holder)| holder.serial);
        let reports = holders.into_iter().map(|(slot, holder)| {
            let consumer = holder.origin.consumer.to_string();
            let call_site = holder.origin.call_site.to_string();
            let age = now - holder.origin.since;
            match holder.external.as_ref().map(|e| (e.what.clone(), e.pid)) {
                None => {
                    let (open_files, mut operations) =
                        work.remove(&slot).unwrap_or_default();
                    operations.sort_by_key(|o| std::cmp::Reverse(o.age));
                    Holder::Lease {
                        consumer,
                        purpose: holder.purpose.as_deref().map(str::to_owned),
                        call_site,
                        age,
                        released: !holder.held,
                        open_files,
                        operations,
                    }
                }
                Some((Use::Claim { key, location, handles }, _)) => {
                    let (key, has_handle) =
                        (key.to_string(), handles.load(SeqCst) > 0);
                    Holder::Claim {
                        consumer,
                        key,
                        has_handle,
                        location,
                        call_site,
                        age,
                    }
                }
                Some((Use::Command { program }, pid)) => {
                    Holder::Command { consumer, program, pid, call_site, age }
                }
                Some((Use::RealPath(location), _)) => {
                    Holder::RealPath { consumer, location, call_site, age }
                }
            }
        });
        reports.collect()
    }
}

/// One line, with text from consumers and processes escaped.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(consumer) = self.consumer() {
            write!(f, "{}: ", consumer.escape_debug())?;
        }
        match self {
            Self::Lease {
                purpose,
                call_site,
                age,
                released,
                open_files,
                operations,
                ..
            } => {
                f.write_str(if *released {
                    "released lease"
                } else {
                    "lease"
                })?;
                if let Some(purpose) = purpose {
                    write!(f, " for {purpose:?}")?;
                }
                write!(f, ", taken {} ago at {call_site}", rounded(*age))?;
                first_and_count(f, "; open ", open_files)?;
                first_and_count(f, "; in flight: ", operations)
            }
            Self::Claim {
                key, has_handle, location, call_site, age, ..
            } => write!(
                f,
                "claim {key:?} on {location}, taken {} ago at {call_site}{}",
                rounded(*age),
                if *has_handle { "" } else { "; no handle is left" },
            ),
            Self::RealPath { location, call_site, age, .. } => write!(
                f,
                "real path of {location}, lent {} ago at {call_site}",
                rounded(*age)
            ),
            Self::Command { program, pid, call_site, age, .. } => {
                write!(f, "command {program:?}")?;
                if let Some(pid) = pid {
                    write!(f, " (pid {pid})")?;
                }
                write!(f, ", run {} ago at {call_site}", rounded(*age))
            }
            Self::Process { pid, command, uses } => {
                let command = command.as_deref().unwrap_or("?");
                let uses: Vec<_> = uses.iter().map(|u| u.to_string()).collect();
                write!(f, "process {pid} {command:?}: {}", uses.join(", "))
            }
        }
    }
}

/// An age for operators, such as `2h 5m 10s` or `15ms`.
pub(crate) fn rounded(age: Duration) -> impl fmt::Display {
    humantime::format_duration(match age.as_secs() {
        0 => Duration::from_millis(age.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    })
}

fn first_and_count(
    f: &mut fmt::Formatter<'_>,
    label: &str,
    items: &[impl fmt::Display],
) -> fmt::Result {
    match items {
        [] => Ok(()),
        [only] => write!(f, "{label}{only}"),
        [first, rest @ ..] => {
            write!(f, "{label}{first} and {} more", rest.len())
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.action, self.location, rounded(self.age))
    }
}

impl fmt::Display for ProcessUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OpenFile => "open file",
            Self::WorkingDirectory => "working directory",
            Self::RootDirectory => "root directory",
            Self::Program => "running program",
            Self::Mapping => "mapped file",
        })
    }
}
