//! What every system's scan shares: what to look for, and visiting each
//! process.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, thread};

use rustix::io::Errno;

use super::UninspectedProcess;
use crate::count::{Holder, ProcessUse};
use crate::io::Disk;
use crate::names::{DatasetName, PoolName};

/// How often to list processes again for those born during a scan.
const MAX_PASSES: usize = 64;
const MAX_THREADS: usize = 4;
const PROCESSES_PER_THREAD: usize = 32;

pub(super) type Uses = BTreeSet<ProcessUse>;

/// A pool, or one dataset in it with those nested inside.
pub(super) struct Scope<'a> {
    pub(super) disk: &'a Disk,
    /// As the kernel spells it.
    pub(super) pool_directory: PathBuf,
    /// Empty for the whole pool.
    pub(super) dataset: &'a Path,
    pub(super) directory: PathBuf,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) holders: Vec<Holder>,
    pub(super) uninspected: Vec<UninspectedProcess>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        disk: &'a Disk,
        dataset: Option<&'a DatasetName>,
    ) -> io::Result<Self> {
        let pool_directory = resolve(disk.directory.as_std_path())
            .map_err(failed_to("resolve the pool's directory"))?;
        let dataset = Path::new(dataset.map_or("", DatasetName::as_str));
        let directory = pool_directory.iter().chain(dataset).collect();
        Ok(Self { disk, pool_directory, dataset, directory })
    }

    /// Whether a path that the kernel reported is in scope.
    pub(super) fn has_path(&self, path: &[u8]) -> bool {
        let rest = path.strip_prefix(self.directory.as_os_str().as_bytes());
        let is_root = self.directory.parent().is_none();
        rest.is_some_and(|rest| {
            is_root || matches!(rest, b"" | b" (deleted)" | [b'/', ..])
        })
    }
}

/// Canonicalizes as much of `path` as exists. An exported pool's does not.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name)))
            if error.kind() == io::ErrorKind::NotFound =>
        {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, _) => resolved,
    }
}

/// A mount's name within `pool`, if it is one of the pool's datasets or
/// snapshots, is mounted in the pool's directory, or is a loopback mount of
/// something there.
pub(super) fn name_in_pool(
    pool: PoolName,
    pool_directory: &Path,
    source: &Path,
    mount_point: &Path,
) -> Option<PathBuf> {
    let dataset = source.to_str().and_then(|source| source.split('@').next());
    let by_source =
        dataset.and_then(|d| Path::new(d).strip_prefix(pool.to_string()).ok());
    let mut by_path = [mount_point, source].into_iter();
    let by_path =
        by_path.find_map(|path| path.strip_prefix(pool_directory).ok());
    by_source.or(by_path).map(Path::to_owned)
}

/// Inspects every process in `proc`, including those that start meanwhile: a
/// holder could otherwise pass its descriptor to a child and exit unseen.
pub(super) fn inspect_processes(
    proc: &Path,
    inspect: impl Fn(u32) -> io::Result<Uses> + Sync,
    command: impl Fn(u32) -> Option<String>,
) -> io::Result<Findings> {
    let mut findings = Findings::default();
    let mut seen = BTreeSet::new();
    for _ in 0..MAX_PASSES {
        let mut pids =
            numbered_entries(proc).map_err(failed_to("list processes"))?;
        pids.retain(|pid| seen.insert(*pid));
        if !seen.contains(&std::process::id()) {
            return Err(io::Error::other(
                "this process is not in the process list",
            ));
        } else if pids.is_empty() {
            return Ok(findings);
        }
        for (pid, uses) in in_parallel(&pids, &inspect) {
            match unless_gone(uses) {
                Ok(uses) if uses.is_empty() => {}
                Ok(uses) => {
                    let (command, uses) =
                        (command(pid), uses.into_iter().collect());
                    findings.holders.push(Holder::Process {
                        pid,
                        command,
                        uses,
                    });
                }
                Err(error)
                    if error.kind() == io::ErrorKind::PermissionDenied =>
                {
                    let command = command(pid);
                    findings
                        .uninspected
                        .push(UninspectedProcess { pid, command });
                }
                Err(error) => {
                    return Err(failed_to(&format!("inspect process {pid}"))(
                        error,
                    ));
                }
            }
        }
        if !findings.holders.is_empty() {
            return Ok(findings);
        }
    }
    Err(io::Error::other("processes start faster than they can be inspected"))
}

/// Nearly all of a scan's time is the kernel's, one descriptor at a time.
fn in_parallel<T: Send>(
    pids: &[u32],
    inspect: &(impl Fn(u32) -> T + Sync),
) -> BTreeMap<u32, T> {
    let next = AtomicUsize::new(0);
    let work = || {
        let claim = || pids.get(next.fetch_add(1, Ordering::Relaxed));
        std::iter::from_fn(claim)
            .map(|&pid| (pid, inspect(pid)))
            .collect::<Vec<_>>()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MAX_THREADS).min(pids.len() / PROCESSES_PER_THREAD);
    thread::scope(|scope| {
        // This thread does the share of any helper that cannot be started.
        let start = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(start).collect();
        let own = work();
        let helped =
            helpers.into_iter().flat_map(|helper| helper.join().unwrap());
        helped.chain(own).collect()
    })
}

pub(super) fn numbered_entries(dir: &Path) -> io::Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for entry in dir.read_dir()? {
        numbers.extend(
            entry?.file_name().to_str().and_then(|n| n.parse::<u32>().ok()),
        );
    }
    Ok(numbers)
}

/// A process or descriptor that has gone holds nothing.
pub(super) fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result.as_ref().map_err(Errno::from_io_error) {
        Err(Some(Errno::NOENT | Errno::SRCH)) => Ok(T::default()),
        _ => result,
    }
}

pub(super) fn failed_to(action: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), format!("cannot {action}: {error}"))
    }
}
