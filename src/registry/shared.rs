//! The registry's lock, and the effects that run once it is let go.
//!
//! # Deadlock safety
//!
//! The order is this lock, then `last_choice`, then one gate's lock or the claim
//! table's. A gate
//! calls back into the registry only when it holds no lock, and never from a
//! call that the registry makes with this one held. Whatever could block, start
//! a thread or run a caller's code is an [`Effect`].

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use slog::{Logger, info, warn};
use tokio::sync::{Mutex as AsyncMutex, Notify, watch};

use super::state::{Change, Effect, NewDisk, State};
use super::{Inventory, RegistryConfig};
use crate::audit::{Auditor, Scope};
use crate::count::{ClaimTable, Gate, Progress, Revoke};
use crate::io::Disk;
use crate::mounts::Mounts;
use crate::names::{DatasetName, DiskId, PoolName};
use crate::sync::{Mutex, RwLock, RwLockReadGuard};
use crate::threads::timer;

/// A consumer's name, and the key of one of its settings.
type Setting = (Arc<str>, Arc<str>);

pub(super) struct Shared {
    state: RwLock<State>,
    pub(super) mounts: Arc<Mounts>,
    auditor: Auditor,
    /// Wakes watchers and `next_request` whenever inventory may have changed.
    pub(super) changed: watch::Sender<()>,
    /// Wakes every wait for a proof. See [`Effect::WakeAll`].
    pub(super) disks_changed: Notify,
    pub(super) claims: Arc<ClaimTable>,
    /// The lock of each pool that is being exported.
    exports: Mutex<BTreeMap<PoolName, Arc<AsyncMutex<()>>>>,
    /// The lock that `replace_setting` holds for each setting.
    pub(super) settings: Mutex<BTreeMap<Setting, Arc<AsyncMutex<()>>>>,
    /// The disk that `lease_any` last chose for each dataset.
    pub(super) last_choice: Mutex<BTreeMap<DatasetName, DiskId>>,
}

impl Shared {
    pub(super) fn new(
        log: Logger,
        config: RegistryConfig,
        mounts: Arc<Mounts>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|shared: &Weak<Self>| {
            let claims = Arc::<ClaimTable>::default();
            let new_disk = disk_maker(shared, &log, &mounts, &claims);
            let registry = shared.clone();
            mounts.observe(move || {
                registry.upgrade().inspect(Self::release_mounted_pools);
            });
            Self {
                state: RwLock::new(State::new(log, config, new_disk)),
                auditor: Auditor::new(mounts.clone()),
                mounts,
                changed: watch::Sender::new(()),
                disks_changed: Notify::new(),
                claims,
                exports: Mutex::default(),
                settings: Mutex::default(),
                last_choice: Mutex::default(),
            }
        })
    }

    /// Makes each exported pool that the mount table lists releasing again.
    /// What the library has seen beats what it was told.
    fn release_mounted_pools(self: &Arc<Self>) {
        let find = |state: &State| state.wrongly_exported(&self.mounts);
        if !find(&self.read()).is_empty() {
            self.update(|state| {
                for old in find(state) {
                    state.release_again(old);
                }
            });
        }
    }

    pub(super) fn inventory(&self) -> Inventory {
        self.read().inventory(&self.mounts.mounted_pools())
    }

    /// The lock to hold while a pool is exported, so that a retry waits for an
    /// export that has hung, and does not start another.
    pub(super) fn export_lock(&self, pool: PoolName) -> Arc<AsyncMutex<()>> {
        let mut exports = self.exports.lock().unwrap();
        exports.retain(|_, lock| Arc::strong_count(lock) > 1);
        exports.entry(pool).or_default().clone()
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

    /// Like `update`, but watchers are woken only if something is logged. A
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
        self.changed.send_replace(());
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
            Effect::Wake(waits) => waits.notify_waiters(),
            Effect::WakeAll => self.disks_changed.notify_waiters(),
            Effect::WakeHolders(gate) => gate.wake_holders(),
            Effect::Revoke(files) => files.into_iter().for_each(Revoke::revoke),
            Effect::ReadMounts => self.mounts.refresh(),
            Effect::Scan(target) => {
                let dataset = target.dataset.clone();
                let scope = Scope { pool: target.pool, dataset };
                self.auditor.scan(scope, move |findings| {
                    update(Box::new(move |s| s.end_scan(&target, findings)));
                });
            }
            Effect::Retire(disk) => disk.retire(),
            Effect::After(delay, change) => {
                timer::after(delay, move || update(change));
            }
        }
    }
}

/// Gives the closure that makes each adoption's disk, which reports to `shared`.
fn disk_maker(
    shared: &Weak<Shared>,
    log: &Logger,
    mounts: &Arc<Mounts>,
    claims: &Arc<ClaimTable>,
) -> NewDisk {
    let (shared, log) = (shared.clone(), log.clone());
    let (mounts, claims) = (mounts.clone(), claims.clone());
    Box::new(move |spec| {
        let registry = shared.clone();
        let gate =
            Gate::new(move |progress| match (registry.upgrade(), progress) {
                (Some(shared), Progress::Milestone) => shared.update(|_| ()),
                (Some(shared), Progress::Changed) => shared.announce(),
                (None, _) => {}
            });
        let registry = shared.clone();
        let neighbours =
            Box::new(move |pool| registry.upgrade()?.read().counted_disk(pool));
        Disk::new(spec, gate, &log, mounts.clone(), claims.clone(), neighbours)
    })
}
