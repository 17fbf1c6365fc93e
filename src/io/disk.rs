//! Everything that one adoption of a disk needs in order to do I/O.

use std::sync::Arc;

use slog::{Logger, o};
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::file::Inodes;
use super::sched::Turns;
use super::walk::Shortcuts;
use super::{Job, Order, Runner};
use crate::count::Gate;
use crate::mounts::Mounts;
use crate::names::{DatasetName, DiskSpec, Location, MAX_CLOSURES, PoolName};
use crate::threads::Pool;

/// Finds the adoption of another pool that can have holders.
pub(crate) type Neighbours =
    Box<dyn Fn(PoolName) -> Option<Arc<Disk>> + Send + Sync>;

pub(crate) struct Disk {
    pub(crate) spec: DiskSpec,
    pub(crate) gate: Arc<Gate>,
    pub(crate) log: Logger,
    pub(crate) mounts: Arc<Mounts>,
    pub(crate) neighbours: Neighbours,
    /// Callers' closures may park, so each has a thread that does no I/O for
    /// others.
    pub(crate) closures: Pool,
    pub(crate) closure_slots: Arc<Semaphore>,
    pub(super) turns: Arc<Turns>,
    pub(super) inodes: Inodes,
    pub(super) shortcuts: Shortcuts,
    /// Tells this adoption's staged files from those that a crash left.
    pub(super) staging_id: Uuid,
}

impl Disk {
    pub(crate) fn new(
        spec: DiskSpec,
        gate: Gate,
        log: &Logger,
        mounts: Arc<Mounts>,
        neighbours: Neighbours,
    ) -> Self {
        let (id, pool) = (spec.id().to_string(), spec.pool().to_string());
        Self {
            spec,
            gate: Arc::new(gate),
            log: log.new(o!("disk" => id, "pool" => pool)),
            mounts,
            neighbours,
            closures: Pool::new("disk-closure", MAX_CLOSURES),
            closure_slots: Arc::new(Semaphore::new(MAX_CLOSURES)),
            turns: Turns::new(),
            inodes: Inodes::default(),
            shortcuts: Shortcuts::default(),
            staging_id: Uuid::new_v4(),
        }
    }

    pub(crate) fn root(&self, dataset: DatasetName) -> Location {
        Location::root(&self.spec, dataset)
    }

    /// Ends once all work accepted so far has ended.
    pub(crate) fn flush(&self) -> Job<()> {
        self.wait_for(Runner::Pool, Order::after_everything())
    }

    pub(crate) fn wait_for(&self, runner: Runner, order: Order) -> Job<()> {
        match self.turns.is_idle() {
            true => Job::done(Ok(())),
            false => Job::start(self, runner, order, |_| Ok(())),
        }
    }

    /// Gives up what only a disk in use needs.
    pub(crate) fn retire(&self) {
        self.turns.retire();
        self.closures.retire();
        self.shortcuts.clear();
        self.gate.shrink();
    }
}
