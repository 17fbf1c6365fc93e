//! The audit: asking the kernel who uses a disk that the count says is free.

mod illumos;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod mountinfo;
mod scope;

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io, thread};

use camino::{Utf8Path, Utf8PathBuf};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slog::warn;

use self::scope::{Findings, Scope};
use super::drain::{Drain, Stage};
use super::state::{Shared, State};
use crate::io::{Disk, Order};

const FIRST_RETRY: Duration = Duration::from_millis(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// How to ask the kernel who else uses a disk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Audit {
    /// `/proc` on Linux, and both `fuser -c` and `/proc` on illumos. Anywhere
    /// else this fails, so nothing is relinquished until the owner chooses
    /// `Off`.
    Native,
    /// The illumos audit on any system, to test against a stand-in.
    Illumos {
        /// Where `etc/mnttab`, `usr/sbin/fuser` and `proc` are.
        system_root: Utf8PathBuf,
    },
    /// Trust the count alone. Every proof says so.
    Off,
}

/// What the audit behind a proof could see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum AuditReport {
    /// No process that could be inspected was using the disk.
    Passed {
        /// The processes that this one may not inspect.
        uninspected: Vec<UninspectedProcess>,
    },
    /// The owner turned the audit off.
    Skipped,
}

/// A process that the audit was not permitted to look into.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UninspectedProcess {
    /// The process.
    pub pid: u32,
    /// Its command name, unless that could not be read either.
    pub command: Option<String>,
}

impl fmt::Display for AuditReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skipped => f.write_str("skipped"),
            Self::Passed { uninspected } => match uninspected.len() {
                0 => f.write_str("passed"),
                count => write!(f, "passed with {count} uninspected"),
            },
        }
    }
}

impl Audit {
    /// Notes the pool's mounts while the mount table, which is in memory, still
    /// has them. Only Linux can unmount a filesystem and leave it in use.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn remember_mounts(&self, disk: &Disk) {
        #[cfg(target_os = "linux")]
        if *self == Self::Native {
            // A table that cannot be read fails the scan, which reads it again.
            _ = mountinfo::remember(disk, disk.directory.as_std_path());
        }
    }

    fn scan(&self, drain: &Drain) -> io::Result<Findings> {
        let scope = Scope::new(&drain.disk, drain.dataset.as_ref())?;
        match self {
            Self::Illumos { system_root } => illumos::scan(system_root, &scope),
            #[cfg(target_os = "linux")]
            Self::Native => linux::scan(&scope),
            _ if cfg!(target_os = "illumos") => {
                illumos::scan(Utf8Path::new("/"), &scope)
            }
            _ => Err(io::Error::other(
                "this system has no audit; see `Audit::Off`",
            )),
        }
    }
}

/// Scans until nothing is found.
pub(super) fn start(shared: Weak<Shared>, audit: &Audit, drain: Arc<Drain>) {
    *drain.stage() = Stage::Auditing(Ok(Vec::new()));
    queue_scan(shared, audit.clone(), drain, FIRST_RETRY);
}

/// One scan to a job, so that a disk's drains take turns.
fn queue_scan(
    shared: Weak<Shared>,
    audit: Audit,
    drain: Arc<Drain>,
    pause: Duration,
) {
    drain.disk.clone().audits.submit(Order::default(), move || {
        let scan = audit.scan(&drain).map_err(|error| error.to_string());
        let record = |shared: Arc<Shared>| {
            shared.update(|state| state.record_scan(&drain, scan))
        };
        if shared.upgrade().is_some_and(record) {
            thread::sleep(pause);
            queue_scan(shared, audit, drain, SLOWEST_RETRY.min(pause * 2));
        }
    });
}

impl State {
    /// Says whether to scan again.
    fn record_scan(
        &mut self,
        drain: &Drain,
        scan: Result<Findings, String>,
    ) -> bool {
        if drain.is_finished() {
            return false;
        } else if !self.is_ready(drain) {
            *drain.stage() = Stage::Waiting;
            return false;
        }
        let found = match scan {
            Ok(Findings { holders, uninspected }) if holders.is_empty() => {
                self.finish(drain, AuditReport::Passed { uninspected });
                return false;
            }
            scan => scan.map(|findings| findings.holders),
        };
        let mut stage = drain.stage();
        if !matches!(&*stage, Stage::Auditing(before) if *before == found) {
            match &found {
                Ok(holders) => holders.iter().for_each(|holder| {
                    warn!(drain.log, "the audit found a holder"; "holder" => %holder);
                }),
                Err(error) => warn!(drain.log, "the audit failed"; "error" => ?error),
            }
        }
        *stage = Stage::Auditing(found);
        true
    }
}
