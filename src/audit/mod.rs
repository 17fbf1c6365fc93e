//! The audit, which asks the kernel who uses a disk that the count says is free.
//!
//! A [`Scope`] goes in and [`Findings`] come out:
//!
//! 1. `targets` turns each scope into the filesystems and directories to look
//!    for.
//! 2. `scan` visits every process. `linux` and `illumos` each read one process
//!    from `/proc`, behind the interface in `inspection`.
//! 3. `zvols` finds out whose zvols the open devices are.
//!
//! A sick pool can block any of those calls, so they all run on `workers`.

mod errors;
mod files;
#[cfg(any(not(target_os = "linux"), test))]
mod illumos;
mod inspection;
#[cfg(target_os = "linux")]
mod linux;
mod report;
mod scan;
mod scopes;
mod targets;
#[cfg(test)]
mod tests;
mod workers;
mod zvols;

use std::sync::{Arc, Mutex};

use self::files::RealFiles;
pub(crate) use self::report::Findings;
pub use self::report::{Audit, AuditReport, Unanswered, UninspectedProcess};
use self::scan::Scanner;
pub(crate) use self::scopes::Scope;
use self::targets::MountView;
use crate::mounts::{Mounts, PATIENCE, Reading};
use crate::threads::Pool;

/// Runs a registry's scans one at a time, on a thread of its own.
pub(crate) struct Auditor {
    thread: Pool,
    queue: Arc<ScanQueue>,
}

struct ScanQueue {
    mounts: Arc<Mounts>,
    scanner: Scanner,
    /// The scopes whose scans have not begun. They will all share one scan.
    waiting: Mutex<Vec<(Scope, Reply)>>,
}

type Reply = Box<dyn FnOnce(Findings) + Send>;

impl Auditor {
    pub(crate) fn new(mounts: Arc<Mounts>) -> Self {
        let files = Arc::new(RealFiles);
        #[cfg(target_os = "linux")]
        let system = linux::Linux;
        #[cfg(not(target_os = "linux"))]
        let system =
            illumos::Illumos { files: files.clone(), root: "/".into() };
        let scanner = Scanner::new(system, files, PATIENCE);
        let queue = ScanQueue { mounts, scanner, waiting: Mutex::default() };
        let thread = Pool::new("disk-audit", 1);
        Self { thread, queue: Arc::new(queue) }
    }

    /// Calls `done` on another thread with the findings of a scan that began
    /// after this call. That takes seconds at most, whatever hangs. This call
    /// does not block.
    pub(crate) fn scan(
        &self,
        scope: Scope,
        done: impl FnOnce(Findings) + Send + 'static,
    ) {
        self.queue.waiting.lock().unwrap().push((scope, Box::new(done)));
        let queue = self.queue.clone();
        self.thread.submit(move || queue.scan_all_waiting());
    }
}

impl ScanQueue {
    fn scan_all_waiting(&self) {
        let waiting = std::mem::take(&mut *self.waiting.lock().unwrap());
        // An earlier job's scan may have covered them all.
        if waiting.is_empty() {
            return;
        }
        let (scopes, replies): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        let findings = if Audit::NATIVE_IS_SUPPORTED {
            self.scanner.scan(self.view(), &scopes)
        } else {
            let error =
                Some("this system has no audit; see `Audit::Off`".into());
            vec![Findings { error, ..Findings::default() }; scopes.len()]
        };
        for (reply, findings) in replies.into_iter().zip(findings) {
            reply(findings);
        }
    }

    fn view(&self) -> MountView {
        let Reading { table, error } = self.mounts.read_blocking();
        let (root, are_real) =
            (self.mounts.root().into(), self.mounts.are_real());
        let remembered = self.mounts.remembered();
        MountView { root, are_real, table, error, remembered }
    }
}
