//! The audit: asking the kernel who uses a disk that the count says is free.
//!
//! A scope goes in and findings come out. `targets` turns scopes into the
//! devices and directories to look for, `scan` visits every process on
//! `workers` that may get stuck, and `linux` and `illumos` read one process.

#[cfg(any(not(target_os = "linux"), test))]
mod illumos;
mod inspection;
#[cfg(target_os = "linux")]
mod linux;
mod lookup;
mod report;
mod scan;
mod targets;
#[cfg(test)]
mod tests;
mod workers;

use std::io;
use std::sync::{Arc, Mutex, mpsc};

use rustix::io::Errno;

pub use self::report::{Audit, AuditReport, Unanswered, UninspectedProcess};
use self::scan::Scanner;
use self::targets::MountView;
use crate::count::Holder;
use crate::mounts::{Mounts, PATIENCE, Reading};
use crate::names::{DatasetName, PoolName};
use crate::threads::Pool;

/// A pool, or one dataset in it with those nested inside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Scope {
    pub(crate) pool: PoolName,
    pub(crate) dataset: Option<DatasetName>,
}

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

pub(crate) struct Auditor {
    thread: Pool,
    shared: Arc<Shared>,
}

struct Shared {
    mounts: Arc<Mounts>,
    scanner: Option<Scanner>,
    /// The scopes whose scans have not begun.
    waiting: Mutex<Vec<(Scope, mpsc::Sender<Findings>)>>,
}

impl Auditor {
    pub(crate) fn new(mounts: Arc<Mounts>) -> Self {
        #[cfg(target_os = "linux")]
        let system = linux::Linux;
        #[cfg(not(target_os = "linux"))]
        let system = illumos::Illumos(illumos::Kernel);
        let scanner =
            Audit::NATIVE_IS_SUPPORTED.then(|| Scanner::new(system, PATIENCE));
        let shared = Shared { mounts, scanner, waiting: Mutex::default() };
        let thread = Pool::new("disk-audit", 1);
        Self { thread, shared: Arc::new(shared) }
    }

    /// Calls `done` on another thread, within seconds whatever hangs, with what
    /// a scan that began after this call found. Does not block.
    pub(crate) fn scan(
        &self,
        scope: Scope,
        done: impl FnOnce(Findings) + Send + 'static,
    ) {
        let (reply, findings) = mpsc::channel();
        self.shared.waiting.lock().unwrap().push((scope, reply));
        let shared = self.shared.clone();
        self.thread.submit(move || {
            // An earlier job may have scanned for this scope with its own.
            done(findings.try_recv().unwrap_or_else(|_| {
                shared.scan_for_all_waiting();
                findings.try_recv().expect("this scope was waiting")
            }));
        });
    }
}

impl Shared {
    fn scan_for_all_waiting(&self) {
        let waiting = std::mem::take(&mut *self.waiting.lock().unwrap());
        let (scopes, replies): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        let findings = match &self.scanner {
            Some(scanner) => scanner.scan(self.view(), &scopes),
            None => {
                let error = "this system has no audit; see `Audit::Off`";
                let error = Some(error.to_owned());
                vec![Findings { error, ..Findings::default() }; scopes.len()]
            }
        };
        for (reply, findings) in replies.into_iter().zip(findings) {
            _ = reply.send(findings);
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

/// A process, descriptor or link that has gone holds nothing.
fn unless_gone<T: Default>(
    result: Result<T, impl Into<io::Error>>,
) -> io::Result<T> {
    let result = result.map_err(Into::into);
    match result.as_ref().map_err(Errno::from_io_error) {
        Err(Some(Errno::NOENT | Errno::SRCH)) => Ok(T::default()),
        _ => result,
    }
}

fn failed_to(action: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), format!("cannot {action}: {error}"))
    }
}
