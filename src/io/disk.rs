//! Everything that one adoption of a disk needs in order to do I/O.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use slog::{Logger, o};
use tokio::sync::Semaphore;

use super::copy_slots::CopySlots;
use super::file::Inodes;
use super::sched::Scheduler;
use super::{Job, Order, Runner};
use crate::count::{ClaimTable, Gate};
use crate::mounts::Mounts;
use crate::names::{
    DatasetName, DiskSpec, Location, MAX_CLOSURES, PoolName, Result,
};

/// Finds the adoption of another pool that can have holders.
pub(crate) type Neighbours =
    Box<dyn Fn(PoolName) -> Option<Arc<Disk>> + Send + Sync>;

pub(crate) struct Disk {
    pub(crate) spec: DiskSpec,
    pub(crate) gate: Arc<Gate>,
    pub(crate) log: Logger,
    pub(crate) mounts: Arc<Mounts>,
    /// The claims on every disk of the sled.
    pub(crate) claims: Arc<ClaimTable>,
    pub(crate) neighbours: Neighbours,
    /// Limits how much of tokio's blocking pool a hung disk can take.
    pub(crate) closure_slots: Arc<Semaphore>,
    pub(crate) copy_slots: CopySlots,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(super) inodes: Inodes,
    /// The temporary names that are in use, which a sweep must leave alone.
    pub(super) temporary_names: Mutex<HashSet<String>>,
}

impl Disk {
    pub(crate) fn new(
        spec: DiskSpec,
        gate: Gate,
        log: &Logger,
        mounts: Arc<Mounts>,
        claims: Arc<ClaimTable>,
        neighbours: Neighbours,
    ) -> Self {
        let (id, pool) = (spec.id().to_string(), spec.pool().to_string());
        let log = log.new(o!("disk" => id, "pool" => pool));
        Self {
            spec,
            gate: Arc::new(gate),
            log: log.clone(),
            mounts,
            claims,
            neighbours,
            closure_slots: Arc::new(Semaphore::new(MAX_CLOSURES)),
            copy_slots: CopySlots::default(),
            scheduler: Scheduler::new(log),
            inodes: Inodes::default(),
            temporary_names: Mutex::default(),
        }
    }

    pub(crate) fn root(&self, dataset: DatasetName) -> Location {
        Location::root(&self.spec, dataset)
    }

    /// Ends once all work accepted so far has ended.
    pub(crate) fn flush(&self) -> impl Future<Output = Result<()>> + use<> {
        self.wait_for(Runner::Pool, Order::after_everything())
    }

    /// Ends once a job with this order could run.
    pub(crate) fn wait_for(
        &self,
        runner: Runner,
        order: Order,
    ) -> impl Future<Output = Result<()>> + use<> {
        let start =
            |order| Job::start(&self.scheduler, runner, order, || Ok(()));
        let job = self.scheduler.order_if_blocked(|| order).map(start);
        async { if let Some(job) = job { job.await } else { Ok(()) } }
    }

    /// Gives up what only a disk in use needs.
    pub(crate) fn retire(&self) {
        self.scheduler.pool.retire();
        self.gate.shrink();
    }
}
