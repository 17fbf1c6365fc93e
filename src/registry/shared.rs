//! The registry's lock, and the effects that run once it is let go.
//!
//! # Deadlock safety
//!
//! The order is this lock, then `last_choice`, then one gate's lock. A gate
//! calls back into the registry only when it holds no lock, and never from a
//! call that the registry makes with this one held. Whatever could block, start
//! a thread or run a caller's code is an [`Effect`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use slog::{Logger, info, warn};
use tokio::sync::watch;

use super::RegistryConfig;
use super::drain::Target;
use super::state::State;
use crate::audit::{Auditor, Scope};
use crate::count::{Gate, Progress, Revoke};
use crate::io::Disk;
use crate::mounts::Mounts;
use crate::names::{DatasetName, DiskId, DiskSpec, Location};
use crate::sync::{Mutex, RwLock, RwLockReadGuard};
use crate::threads::timer;

pub(super) struct Shared {
    state: RwLock<State>,
    pub(super) mounts: Arc<Mounts>,
    auditor: Auditor,
    /// Wakes every wait. The number grows when inventory has news.
    pub(super) changed: watch::Sender<u64>,
    /// The disk that `lease_any` last chose for each dataset.
    pub(super) last_choice: Mutex<BTreeMap<DatasetName, DiskId>>,
}

pub(super) enum Effect {
    Info(Logger, &'static str),
    Warn(Logger, &'static str),
    /// A scan has ended, perhaps with no news.
    WakeWaits,
    /// Holders should look at their gate again.
    WakeHolders(Arc<Gate>),
    Revoke(Vec<Arc<dyn Revoke>>),
    ReadMounts,
    /// The owner says that this dataset is mounted.
    NoteMount(Location),
    Scan(Target),
    /// See whether these processes hang.
    Sample(Target, BTreeSet<u32>),
    Retire(Arc<Disk>),
    After(Duration, Change),
}

type Change = Box<dyn FnOnce(&mut State) + Send + Sync>;

impl Shared {
    pub(super) fn new(
        log: Logger,
        config: RegistryConfig,
        mounts: Arc<Mounts>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|shared: &Weak<Self>| {
            let new_disk = {
                let (shared, log) = (shared.clone(), log.clone());
                let mounts = mounts.clone();
                move |spec| new_disk(&shared, spec, &log, &mounts)
            };
            let auditor = Auditor::new(config.audit, mounts.clone());
            let state = State::new(
                log,
                auditor.is_off(),
                config.slow_release,
                Box::new(new_disk),
            );
            Self {
                auditor,
                state: RwLock::new(state),
                mounts,
                changed: watch::Sender::new(0),
                last_choice: Mutex::default(),
            }
        })
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap()
    }

    /// Makes a change, and everything that follows from it, in one step.
    pub(super) fn update<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State) -> T,
    ) -> T {
        let result = self.update_quietly(change);
        self.announce();
        result
    }

    /// Like `update`, but inventory has news only if something is logged. A
    /// watcher that asks for a proof on each change would otherwise spin.
    pub(super) fn update_quietly<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State) -> T,
    ) -> T {
        let mut state = self.state.write().unwrap();
        let result = change(&mut state);
        state.settle();
        let effects = std::mem::take(&mut state.effects);
        drop(state);

        // The log comes last, since a caller's drain may be slow.
        let (logs, others): (Vec<_>, _) = (effects.into_iter())
            .partition(|e| matches!(e, Effect::Info(..) | Effect::Warn(..)));
        others.into_iter().for_each(|effect| self.run(effect));
        if !logs.is_empty() {
            self.announce();
        }
        logs.into_iter().for_each(|effect| self.run(effect));
        result
    }

    fn announce(&self) {
        self.changed.send_modify(|news| *news += 1);
    }

    fn run(self: &Arc<Self>, effect: Effect) {
        // Work that ends later must not keep the registry alive.
        let shared = Arc::downgrade(self);
        let update = move |change: Change| {
            if let Some(shared) = shared.upgrade() {
                shared.update_quietly(change);
            }
        };
        match effect {
            Effect::Info(log, message) => info!(log, "{message}"),
            Effect::Warn(log, message) => warn!(log, "{message}"),
            Effect::WakeWaits => self.changed.send_modify(|_| ()),
            Effect::WakeHolders(gate) => gate.wake_holders(),
            Effect::Revoke(files) => files.into_iter().for_each(Revoke::revoke),
            Effect::ReadMounts => self.mounts.refresh(),
            Effect::NoteMount(dataset) => self.mounts.note(&dataset),
            Effect::Scan(target) => {
                let dataset = target.dataset.clone();
                let scope = Scope { pool: target.pool, dataset };
                self.auditor.scan(scope, move |findings| {
                    update(Box::new(move |s| s.end_scan(&target, findings)));
                });
            }
            Effect::Sample(target, suspects) => {
                self.auditor.sample(suspects, move |sample| {
                    update(Box::new(move |s| s.record_sample(target, sample)));
                });
            }
            Effect::Retire(disk) => disk.retire(),
            Effect::After(delay, change) => {
                timer::after(delay, move || update(change));
            }
        }
    }
}

fn new_disk(
    shared: &Weak<Shared>,
    spec: DiskSpec,
    log: &Logger,
    mounts: &Arc<Mounts>,
) -> Disk {
    let registry = shared.clone();
    let gate =
        Gate::new(move |progress| match (registry.upgrade(), progress) {
            (Some(shared), Progress::Milestone) => shared.update(|_| ()),
            (Some(shared), Progress::FewerHolders) => shared.announce(),
            (None, _) => {}
        });
    let registry = shared.clone();
    let neighbours = move |pool| registry.upgrade()?.read().neighbour(pool);
    Disk::new(spec, gate, log, mounts.clone(), Box::new(neighbours))
}
