//! Everything that one adoption of a disk needs in order to do I/O.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};
use slog::{Logger, o};
use uuid::Uuid;

use super::pool::Pool;
use super::write_queue::WriteQueues;
use super::{Job, Order, Runner};
use crate::count::Gate;
use crate::names::{DatasetName, DiskSpec, ErrorKind, Location, Result};
use crate::sync::Mutex;

const MAX_IO_THREADS: usize = 16;
const MAX_CLOSURE_THREADS: usize = 64;
const MAX_AUDIT_THREADS: usize = 4;

pub(crate) struct Disk {
    pub(crate) spec: DiskSpec,
    pub(crate) gate: Arc<Gate>,
    pub(crate) log: Logger,
    /// Where the pool's datasets are mounted.
    pub(crate) directory: Utf8PathBuf,
    /// Callers' closures may park, so they never share the I/O threads.
    pub(crate) closures: Pool,
    /// Scans may hang on a dead disk.
    pub(crate) audits: Pool,
    /// By device. The audit needs these once a lazy unmount has hidden them.
    pub(crate) mounts_seen: Mutex<BTreeMap<u64, SeenMount>>,
    pub(super) io: Pool,
    pub(super) write_queues: Arc<WriteQueues>,
    pub(crate) requires_mounts: bool,
    /// Tells this adoption's staged files from those that a crash left.
    pub(super) staging_id: Uuid,
}

/// A filesystem that was at some time mounted as part of a pool.
#[derive(Clone)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(crate) struct SeenMount {
    /// Its dataset, or where in the pool's directory it was mounted.
    pub(crate) name: PathBuf,
    pub(crate) mount_id: u64,
    /// What the mount table gave as its source, if it was seen there.
    pub(crate) source: Option<PathBuf>,
}

impl Disk {
    pub(crate) fn new(
        spec: DiskSpec,
        gate: Gate,
        log: &Logger,
        directory: Utf8PathBuf,
        requires_mounts: bool,
    ) -> Self {
        let (id, pool) = (spec.id().to_string(), spec.pool().to_string());
        Self {
            spec,
            gate: Arc::new(gate),
            log: log.new(o!("disk" => id, "pool" => pool)),
            directory,
            closures: Pool::new("disk-closure", MAX_CLOSURE_THREADS),
            audits: Pool::new("disk-audit", MAX_AUDIT_THREADS),
            mounts_seen: Mutex::default(),
            io: Pool::new("disk-io", MAX_IO_THREADS),
            write_queues: Arc::default(),
            requires_mounts,
            staging_id: Uuid::new_v4(),
        }
    }

    pub(crate) fn root(&self, dataset: DatasetName) -> Location {
        Location::root(&self.spec, dataset)
    }

    /// Finds an absolute path in the innermost offered dataset that has it.
    pub(crate) fn locate(&self, absolute: &Utf8Path) -> Result<Location> {
        let refuse = |kind: ErrorKind| kind.during("locate a path".into());
        let in_pool = absolute
            .strip_prefix(&self.directory)
            .map_err(|_| refuse(ErrorKind::WrongDisk))?;
        let mut offered = self.gate.offered().into_iter().rev();
        let (rest, dataset) = offered
            .find_map(|name| {
                Some((in_pool.strip_prefix(name.as_str()).ok()?, name))
            })
            .ok_or_else(|| {
                let action = format!("locate in {} the path", self.spec.pool());
                ErrorKind::NotMounted.of(action, in_pool.as_str())
            })?;
        let root = self.root(dataset);
        let mut in_snapshots = match rest.strip_prefix(".zfs/snapshot") {
            Ok(rest) => rest.iter(),
            Err(_) => return root.join(rest),
        };
        match in_snapshots.next() {
            Some(name) => root.in_snapshot(name)?.join(in_snapshots.as_path()),
            None => root.join(rest),
        }
    }

    /// Ends once all work accepted so far has ended.
    pub(crate) fn flush(&self) -> Job<()> {
        let queues = self.write_queues.clone();
        Job::start(self, Runner::Pool, Order::last(), move || {
            queues.settle_all();
            Ok(())
        })
    }

    /// Gives up what only a disk in use needs.
    pub(crate) fn retire(&self) {
        self.io.retire();
        self.closures.retire();
        self.audits.retire();
        self.gate.shrink();
    }
}
