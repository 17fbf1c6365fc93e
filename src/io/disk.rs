//! Everything that one adoption of a disk needs in order to do I/O.

use std::sync::Arc;

use camino::Utf8Path;
use slog::{Logger, o};
use uuid::Uuid;

use super::pool::Pool;
use super::write_queue::WriteQueues;
use super::{Job, Order, Runner};
use crate::count::Gate;
use crate::mounts::Mounts;
use crate::names::{DatasetName, DiskSpec, ErrorKind, Location, Result};

const MAX_IO_THREADS: usize = 16;
const MAX_CLOSURE_THREADS: usize = 64;

pub(crate) struct Disk {
    pub(crate) spec: DiskSpec,
    pub(crate) gate: Arc<Gate>,
    pub(crate) log: Logger,
    pub(crate) mounts: Arc<Mounts>,
    /// Callers' closures may park, so they never share the I/O threads.
    pub(crate) closures: Pool,
    pub(super) io: Pool,
    pub(super) write_queues: Arc<WriteQueues>,
    /// Tells this adoption's staged files from those that a crash left.
    pub(super) staging_id: Uuid,
}

impl Disk {
    pub(crate) fn new(
        spec: DiskSpec,
        gate: Gate,
        log: &Logger,
        mounts: Arc<Mounts>,
    ) -> Self {
        let (id, pool) = (spec.id().to_string(), spec.pool().to_string());
        Self {
            spec,
            gate: Arc::new(gate),
            log: log.new(o!("disk" => id, "pool" => pool)),
            mounts,
            closures: Pool::new("disk-closure", MAX_CLOSURE_THREADS),
            io: Pool::new("disk-io", MAX_IO_THREADS),
            write_queues: Arc::default(),
            staging_id: Uuid::new_v4(),
        }
    }

    pub(crate) fn root(&self, dataset: DatasetName) -> Location {
        Location::root(&self.spec, dataset)
    }

    /// Finds an absolute path in the innermost offered dataset that has it.
    pub(crate) fn locate(&self, absolute: &Utf8Path) -> Result<Location> {
        let place = self.mounts.locate_blocking(absolute)?;
        if place.pool != self.spec.pool() {
            return Err(ErrorKind::WrongDisk.during("locate a path".into()));
        }
        place.location(self.spec.id(), &self.gate.offered())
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
        self.gate.shrink();
    }
}
