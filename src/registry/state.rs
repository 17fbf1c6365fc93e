//! The registry's state: applying events to adoptions, and deciding when one
//! may be managed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use slog::{Logger, o};
use tokio::sync::Notify;

use super::RegistryConfig;
use super::adoption::Adoption;
use super::drain::{Drain, Target};
use super::intent::Intent;
use super::lifecycle::{Event, Lifecycle, Step};
use crate::count::{Gate, Revoke, rounded};
use crate::io::Disk;
use crate::names::{
    DatasetName, DiskId, DiskSpec, Generation, PoolName, ReleaseCause,
    ReleaseRequest,
};

const MAX_HISTORY: usize = 1024;

pub(super) type NewDisk = Box<dyn Fn(DiskSpec) -> Disk + Send + Sync>;

pub(super) struct State {
    pub(super) log: Logger,
    pub(super) config: RegistryConfig,
    pub(super) intent: Option<Intent>,
    pub(super) recovered: bool,
    /// Every adoption by its number, so oldest first. Two adoptions *overlap*
    /// if they share an id, pool or hardware. Of those that overlap and are not
    /// over, only the first can have holders.
    pub(super) adoptions: BTreeMap<u64, Adoption>,
    /// The managed disks. Each has a number that changes whenever it becomes
    /// managed anew, so that a watcher can tell that it left and came back.
    pub(super) managed: BTreeMap<DiskId, (Arc<Disk>, u64)>,
    /// The most that `exported_through` may be, given the adoptions that were
    /// dropped from the history before they were exported.
    pub(super) export_limit: Option<Generation>,
    /// Whether the timer that logs slow releases is running.
    pub(super) is_timing_drains: bool,
    /// Whether the change under way could matter to every drain. Most concern
    /// one dataset, and then `settle` need not visit the others.
    pub(super) affects_every_drain: bool,
    pub(super) effects: Vec<Effect>,
    new_disk: NewDisk,
    last_number: u64,
}

/// Work that a change of state leaves to be done once the lock is let go.
pub(super) enum Effect {
    Info(Logger, &'static str),
    Warn(Logger, &'static str),
    /// The waits for one drain should try for their proofs again.
    Wake(Arc<Notify>),
    /// The waits for every drain should try for their proofs again.
    WakeAll,
    /// Holders should look at their gate again.
    WakeHolders(Arc<Gate>),
    Revoke(Vec<Arc<dyn Revoke>>),
    ReadMounts,
    Scan(Target),
    Retire(Arc<Disk>),
    After(Duration, Change),
}

pub(super) type Change = Box<dyn FnOnce(&mut State) + Send + Sync>;

/// Questions.
impl State {
    pub(super) fn unfinished(
        &self,
    ) -> impl DoubleEndedIterator<Item = &Adoption> {
        self.adoptions.values().filter(|adoption| !adoption.is_over())
    }

    pub(super) fn overlapping(
        &self,
        spec: &DiskSpec,
    ) -> impl DoubleEndedIterator<Item = &Adoption> {
        self.adoptions.values().filter(|other| other.spec().overlaps(spec))
    }

    /// The adoptions that must be over before this one can be managed or give a
    /// proof. Usually those are the earlier ones that overlap it. Once this one
    /// is over itself, a later one could be using its pool, so those count too.
    pub(super) fn predecessors(
        &self,
        adoption: &Adoption,
    ) -> impl Iterator<Item = &Adoption> {
        let end = if adoption.is_over() { u64::MAX } else { adoption.number };
        let others = self.adoptions.range(..end).map(|(_, other)| other);
        others.filter(|o| !o.is_over() && o.spec().overlaps(adoption.spec()))
    }

    /// The disk of the adoption that a pool's holders are counted under. An
    /// exported pool has none.
    pub(super) fn counted_disk(&self, pool: PoolName) -> Option<Arc<Disk>> {
        let has_pool = |adoption: &&Adoption| adoption.spec().pool() == pool;
        let first = self.unfinished().find(has_pool);
        let adoption =
            first.or_else(|| self.adoptions.values().rfind(has_pool));
        Some(adoption.filter(|a| !a.is_exported())?.disk.clone())
    }

    pub(super) fn offering(
        &self,
        dataset: &DatasetName,
    ) -> impl Iterator<Item = &(Arc<Disk>, u64)> {
        self.managed.values().filter(|(disk, _)| disk.gate.offers(dataset))
    }

    pub(super) fn drain(&self, target: &Target) -> Option<&Drain> {
        let drains = &self.adoptions.get(&target.adoption)?.drains;
        drains
            .get(&target.dataset)
            .filter(|drain| Arc::ptr_eq(&drain.target.changed, &target.changed))
    }

    pub(super) fn log_for(&self, target: &Target) -> Logger {
        let log = &self.adoptions[&target.adoption].disk.log;
        match &target.dataset {
            Some(name) => log.new(o!("dataset" => name.to_string())),
            None => log.clone(),
        }
    }
}

/// Changes.
impl State {
    pub(super) fn new(
        log: Logger,
        config: RegistryConfig,
        new_disk: NewDisk,
    ) -> Self {
        Self {
            log,
            config,
            intent: None,
            recovered: false,
            adoptions: BTreeMap::new(),
            managed: BTreeMap::new(),
            export_limit: Some(Generation(u64::MAX)),
            is_timing_drains: false,
            affects_every_drain: false,
            effects: Vec::new(),
            new_disk,
            last_number: 0,
        }
    }

    pub(super) fn adoption_mut(&mut self, number: u64) -> &mut Adoption {
        self.adoptions.get_mut(&number).expect("it was just found, or is held")
    }

    pub(super) fn drain_mut(&mut self, target: &Target) -> Option<&mut Drain> {
        self.drain(target)?;
        self.adoption_mut(target.adoption).drains.get_mut(&target.dataset)
    }

    pub(super) fn add_adoption(&mut self, spec: DiskSpec) -> u64 {
        // The pool may be used again, so an old release needs a new scan.
        let earlier = self.adoptions.values_mut();
        for old in earlier.filter(|a| a.is_over() && a.spec().overlaps(&spec)) {
            old.drains.values_mut().for_each(Drain::reaudit);
        }
        let number = self.next_number();
        let adoption = Adoption {
            number,
            last_wanted: self.intent.as_ref().and_then(|i| i.wanting(&spec)),
            disk: Arc::new((self.new_disk)(spec)),
            lifecycle: Lifecycle::Expected,
            is_importing: false,
            drains: BTreeMap::new(),
            was_stuck: false,
        };
        self.adoptions.insert(number, adoption);
        number
    }

    pub(super) fn add_drain(
        &mut self,
        adoption: u64,
        dataset: Option<DatasetName>,
    ) -> Target {
        let Adoption { disk, drains, .. } = self.adoption_mut(adoption);
        let (disk, pool) = (disk.spec.id(), disk.spec.pool());
        let changed = Arc::default();
        let target = Target { adoption, disk, pool, dataset, changed };
        drains.insert(target.dataset.clone(), Drain::new(target.clone()));
        self.effects.push(Effect::ReadMounts);
        target
    }

    /// Moves an adoption along its lifecycle. Its gate changes under this lock,
    /// so that gates see changes in the order in which they were decided.
    pub(super) fn apply(&mut self, number: u64, event: Event) {
        self.affects_every_drain = true;
        let adoption = self.adoption_mut(number);
        let (disk, old) = (adoption.disk.clone(), adoption.lifecycle.clone());
        let step;
        (adoption.lifecycle, step) = old.after(event, SystemTime::now());
        match step {
            Step::Nothing => {}
            Step::Reaudit => {
                adoption.drains.values_mut().for_each(Drain::reaudit);
                self.effects.push(Effect::ReadMounts);
            }
            Step::Open => self.open(number, disk),
            Step::Close(cause) => {
                self.managed.retain(|_, (open, _)| !Arc::ptr_eq(open, &disk));
                self.ask_for(&disk, cause);
                self.add_drain(number, None);
                let log = disk.log.new(o!("cause" => cause.to_string()));
                self.effects.push(Effect::Info(log, "disk is releasing"));
            }
            Step::AskAgain(cause) => self.ask_for(&disk, cause),
            Step::Retire => self.retire(number, disk),
        }
    }

    /// Starts the scans that are due, and manages the disks that may be
    /// managed. It visits the oldest adoption first, so that one which waits
    /// for another follows it in the same pass.
    pub(super) fn settle(&mut self) {
        for number in Vec::from_iter(self.unfinished().map(|a| a.number)) {
            let Adoption { disk, drains, .. } = &self.adoptions[&number];
            let drained = disk.gate.take_newly_drained().into_iter().map(Some);
            let affected: Vec<_> = match self.affects_every_drain {
                true => drains.values().collect(),
                false => {
                    drained.chain([None]).flat_map(|d| drains.get(&d)).collect()
                }
            };
            let due = affected.into_iter().filter(|drain| drain.is_due());
            for target in Vec::from_iter(due.map(|d| d.target.clone())) {
                self.scan_if_due(&target);
            }
            if let Some(adoption) = self.adoptions.get(&number) {
                if self.try_open_gate(adoption) {
                    self.apply(number, Event::Cleared);
                }
                self.log_if_stuck(number);
            }
        }
        if std::mem::take(&mut self.affects_every_drain) {
            self.effects.push(Effect::WakeAll);
        }
        self.time_drains();
    }

    /// Closes a disk's gate, and asks its holders to let go.
    fn ask_for(&mut self, disk: &Disk, cause: ReleaseCause) {
        disk.gate.close(ReleaseRequest::Disk { disk: disk.spec.id(), cause });
        self.effects.push(Effect::WakeHolders(disk.gate.clone()));
    }

    /// Opens the adoption's gate if it may be managed, and says whether it did.
    fn try_open_gate(&self, adoption: &Adoption) -> bool {
        let spec = adoption.spec();
        matches!(
            adoption.lifecycle,
            Lifecycle::Adopted | Lifecycle::Returning(_)
        ) && (self.intent.is_some() || !spec.is_u2())
            && self.predecessors(adoption).next().is_none()
            && !self.overlapping(spec).any(Adoption::has_proofs)
            && adoption.disk.gate.try_open()
    }

    /// Makes a disk managed. The releases of the adoptions that it overlaps end,
    /// and those with its id leave the history.
    fn open(&mut self, number: u64, disk: Arc<Disk>) {
        self.adoption_mut(number).drains.remove(&None);
        self.adoptions.retain(|_, old| {
            if old.is_over() && old.spec().overlaps(&disk.spec) {
                old.drains.clear();
            }
            !old.is_over() || old.spec().id() != disk.spec.id()
        });
        self.effects.push(Effect::Info(disk.log.clone(), "disk is managed"));
        let opening = self.next_number();
        self.managed.insert(disk.spec.id(), (disk, opening));
    }

    /// Logs that an adoption is over, and makes room for it in the history.
    fn retire(&mut self, number: u64, disk: Arc<Disk>) {
        let adoption = &self.adoptions[&number];
        let note = match (&adoption.lifecycle, adoption.release()) {
            (Lifecycle::Relinquished(.., audit), Some(drain)) => {
                let took = rounded(drain.started.elapsed()).to_string();
                let log = o!("took" => took, "audit" => audit.to_string());
                Effect::Info(disk.log.new(log), "disk is relinquished")
            }
            _ => Effect::Info(disk.log.clone(), "disk is exported"),
        };
        self.effects.extend([note, Effect::Retire(disk)]);

        let over = || self.adoptions.values().filter(|a| a.is_over());
        if over().count() > MAX_HISTORY
            && let Some(oldest) =
                over().find(|a| a.number != number && !a.has_proofs())
        {
            if oldest.awaits_export() {
                self.export_limit = self.export_limit.min(oldest.last_wanted);
            }
            self.adoptions.remove(&{ oldest.number });
        }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}
