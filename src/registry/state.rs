//! The registry's state, and the two decisions made from it: that a drain is
//! over, and that a disk may be managed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use slog::{Logger, info, warn};
use tokio::sync::watch;

use super::adoption::{Adoption, Releasing};
use super::drain::{Drain, Stage};
use super::intent::Intent;
use super::{
    AuditReport, RegistryConfig, ReleaseCause, ReleaseError, auditing,
};
use crate::audit::Auditor;
use crate::count::{Gate, Phase, Progress};
use crate::io::Disk;
use crate::mounts::Mounts;
use crate::names::{DatasetName, DiskId, DiskSpec};
use crate::sync::{Mutex, RwLock, RwLockReadGuard};

const MAX_HISTORY: usize = 1024;
const FASTEST_WATCHDOG: Duration = Duration::from_millis(1);

pub(super) struct Shared {
    /// Taken before any gate's or drain's lock, and never held across disk
    /// I/O.
    state: RwLock<State>,
    pub(super) changed: watch::Sender<()>,
    /// The disk that `lease_any` last chose for each dataset.
    pub(super) last_choice: Mutex<BTreeMap<DatasetName, DiskId>>,
}

pub(super) struct State {
    shared: Weak<Shared>,
    pub(super) log: Logger,
    pub(super) config: RegistryConfig,
    pub(super) mounts: Arc<Mounts>,
    auditor: Arc<Auditor>,
    pub(super) intent: Option<Intent>,
    pub(super) recovered: bool,
    /// Those not yet relinquished, oldest first. Of any that overlap, only the
    /// first can be managed.
    pub(super) adoptions: Vec<Adoption>,
    /// Those relinquished, oldest first.
    pub(super) history: VecDeque<Adoption>,
    /// The adoptions whose gates are open.
    pub(super) managed: BTreeMap<DiskId, Arc<Disk>>,
    /// The drains not yet finished, oldest first.
    drains: Vec<Arc<Drain>>,
    next_number: u64,
    /// Dropping this ends the thread that logs slow drains.
    watchdog: Option<mpsc::Sender<()>>,
}

impl Shared {
    pub(super) fn new(
        log: Logger,
        config: RegistryConfig,
        mounts: Arc<Mounts>,
    ) -> Arc<Self> {
        let auditor =
            Arc::new(Auditor::new(config.audit.clone(), mounts.clone()));
        Arc::new_cyclic(|shared| Self {
            state: RwLock::new(State {
                shared: shared.clone(),
                log,
                config,
                mounts,
                auditor,
                intent: None,
                recovered: false,
                adoptions: Vec::new(),
                history: VecDeque::new(),
                managed: BTreeMap::new(),
                drains: Vec::new(),
                next_number: 0,
                watchdog: None,
            }),
            changed: watch::Sender::new(()),
            last_choice: Mutex::default(),
        })
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap()
    }

    /// Makes a change, and everything that follows from it, in one step.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.write().unwrap();
        let result = change(&mut state);
        state.advance_drains();
        state.manage_ready_disks();
        state.watch_for_slow_drains();
        drop(state);
        self.changed.send_replace(());
        result
    }
}

impl State {
    /// Adds an adoption that is not yet present, and gives its index.
    pub(super) fn add_adoption(&mut self, spec: DiskSpec) -> usize {
        let shared = self.shared.clone();
        let gate =
            Gate::new(move |progress| match (shared.upgrade(), progress) {
                (Some(shared), Progress::Milestone) => shared.update(|_| ()),
                (Some(shared), _) => shared.changed.send_replace(()),
                (None, _) => {}
            });
        let last_wanted = self.intent.as_ref().and_then(|i| i.wanting(&spec));
        let adoption = Adoption {
            number: self.next_number(),
            disk: Arc::new(Disk::new(
                spec,
                gate,
                &self.log,
                self.mounts.clone(),
                Box::new(|_| None),
            )),
            present: false,
            was_adopted: false,
            removed: false,
            last_wanted,
            release: None,
            withdrawals: BTreeMap::new(),
        };
        self.adoptions.push(adoption);
        self.adoptions.len() - 1
    }

    /// Starts to release an adoption. One already releasing keeps its cause.
    pub(super) fn release(
        &mut self,
        index: usize,
        cause: ReleaseCause,
    ) -> Releasing {
        let adoption = &mut self.adoptions[index];
        adoption.present = false;
        adoption.removed |= cause != ReleaseCause::Lost;
        adoption.was_adopted &= cause != ReleaseCause::Lost;
        if let Some(releasing) = &adoption.release {
            return releasing.clone();
        }
        let disk = adoption.disk.clone();
        self.managed.retain(|_, managed| !Arc::ptr_eq(managed, &disk));
        disk.gate.request_release();
        info!(disk.log, "disk is releasing"; "cause" => %cause);
        let releasing = (cause, self.add_drain(&disk, None));
        self.adoptions[index].release.insert(releasing).clone()
    }

    pub(super) fn add_drain(
        &mut self,
        disk: &Arc<Disk>,
        dataset: Option<DatasetName>,
    ) -> Arc<Drain> {
        self.mounts.refresh();
        let drain = Arc::new(Drain::new(disk, dataset));
        self.drains.push(drain.clone());
        drain
    }

    pub(super) fn index_of(&self, disk: &Arc<Disk>) -> Option<usize> {
        self.adoptions.iter().position(|a| Arc::ptr_eq(&a.disk, disk))
    }

    /// The adoptions that must be relinquished before this one can be used, or
    /// can be relinquished itself.
    pub(super) fn ahead_of(
        &self,
        index: usize,
    ) -> impl Iterator<Item = &Adoption> {
        let spec = self.adoptions[index].spec();
        self.adoptions[..index].iter().filter(|a| a.spec().overlaps(spec))
    }

    /// The relinquished adoptions whose proofs would be wrong were `spec`
    /// managed.
    pub(super) fn predecessors(
        &self,
        spec: &DiskSpec,
    ) -> impl Iterator<Item = &Adoption> {
        self.history.iter().filter(|old| old.spec().overlaps(spec))
    }

    pub(super) fn offering(
        &self,
        dataset: &DatasetName,
    ) -> impl Iterator<Item = &Arc<Disk>> {
        self.managed.values().filter(|disk| disk.gate.offers(dataset))
    }

    /// Whether only the audit stands between `drain` and its proof.
    pub(super) fn is_ready(&self, drain: &Drain) -> bool {
        self.recovered
            && drain.disk.gate.is_drained(drain.dataset.as_ref())
            && self.index_of(&drain.disk).is_some_and(|index| {
                let returning = self.adoptions[index].present;
                (drain.dataset.is_some() || !returning)
                    && self.ahead_of(index).next().is_none()
            })
    }

    fn advance_drains(&mut self) {
        // Oldest first, so a drain that waits for another follows it in one
        // pass.
        for drain in self.drains.clone() {
            let waiting = matches!(*drain.stage(), Stage::Waiting);
            if waiting && self.is_ready(&drain) {
                if self.auditor.is_off() {
                    self.finish(&drain, AuditReport::Skipped);
                } else {
                    auditing::start(self.shared.clone(), &self.auditor, drain);
                }
            }
        }
    }

    /// Ends a drain that is ready and has passed the audit.
    pub(super) fn finish(&mut self, drain: &Drain, audit: AuditReport) {
        let took = format!("{:.1?}", drain.started.elapsed());
        if drain.dataset.is_some() {
            info!(drain.log, "dataset is withdrawn"; "took" => took);
            return drain.finish(audit);
        }
        info!(drain.log, "disk is relinquished"; "took" => took, "audit" => %audit);
        let index = self.index_of(&drain.disk).expect("it was ready");
        let adoption = self.adoptions.remove(index);
        for drain in adoption.drains().filter(|drain| !drain.is_finished()) {
            drain.finish(audit.clone());
        }
        adoption.disk.retire();

        if self.history.len() >= MAX_HISTORY
            && let Some(oldest) =
                self.history.iter().position(|a| !a.has_proofs())
            && let Some(forgotten) = self.history.remove(oldest)
        {
            forgotten.drains().for_each(|d| d.void(ReleaseError::Forgotten));
        }
        self.history.push_back(adoption);
    }

    fn manage_ready_disks(&mut self) {
        for index in 0..self.adoptions.len() {
            let adoption = &self.adoptions[index];
            let disk = adoption.disk.clone();
            let spec = &disk.spec;
            let opens = adoption.present
                && disk.gate.phase() != Phase::Open
                && (self.intent.is_some() || !spec.is_u2())
                && self.ahead_of(index).next().is_none()
                && !self.predecessors(spec).any(Adoption::has_proofs)
                && disk.gate.try_open();
            if !opens {
                continue;
            }
            for drain in self.predecessors(spec).flat_map(Adoption::drains) {
                drain.void(ReleaseError::BackInUse);
            }
            self.history.retain(|old| old.spec().id() != spec.id());
            // A pulled disk comes back through its old gate, with its claims.
            if let Some((_, drain)) = self.adoptions[index].release.take() {
                drain.void(ReleaseError::BackInUse);
                self.adoptions[index].number = self.next_number();
            }
            info!(disk.log, "disk is managed");
            self.managed.insert(spec.id(), disk);
        }
    }

    fn watch_for_slow_drains(&mut self) {
        self.drains.retain(|drain| !drain.is_finished());
        if self.drains.is_empty() {
            self.watchdog = None;
        } else if self.watchdog.is_none() {
            let (sender, stopped) = mpsc::channel();
            let (shared, period) = (
                self.shared.clone(),
                self.config.slow_release.max(FASTEST_WATCHDOG),
            );
            let watch = move || {
                while stopped.recv_timeout(period)
                    == Err(RecvTimeoutError::Timeout)
                    && let Some(shared) = shared.upgrade()
                {
                    shared.read().log_slow_drains();
                }
            };
            // Should the thread not start, the next change tries again.
            let thread =
                std::thread::Builder::new().name("disk-watchdog".into());
            self.watchdog = thread.spawn(watch).ok().map(|_| sender);
        }
    }

    fn log_slow_drains(&self) {
        for drain in &self.drains {
            let age = drain.started.elapsed();
            if age >= self.config.slow_release {
                for line in self.blockers(drain).lines() {
                    warn!(drain.log, "release is slow";
                        "age" => format!("{age:.1?}"), "blocker" => line);
                }
            }
        }
    }

    fn next_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }
}
