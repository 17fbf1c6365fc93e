//! The registry's public face.

use std::sync::Arc;
use std::{fmt, io};

use slog::{Logger, info, o};

use super::intent::Intent;
use super::state::Shared;
use super::{
    Consumer, DiskStatus, FactError, IntentError, Inventory, InventoryWatch,
    RegistryConfig, Release, Withdrawal,
};
use crate::mounts::Mounts;
use crate::names::{DatasetName, DiskId, DiskSpec, Generation};

/// The record of which disks may be used, and who is using them.
///
/// Its owner gives it intent
/// ([`use_only_these_disks`](Self::use_only_these_disks)) and facts (every
/// other call that changes it). No call waits for a consumer, and only `flush`
/// waits for a disk. It stores nothing, and clones share one record.
///
/// ```
/// use disk_lease::{
///     DatasetName, DiskId, DiskIdentity, DiskSpec, Generation, Registry,
///     RegistryConfig,
/// };
/// # use uuid::Uuid;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let log = slog::Logger::root(slog::Discard, slog::o!());
/// # let (id, pool) = (DiskId(Uuid::new_v4()), Uuid::new_v4());
/// # let identity = DiskIdentity { vendor: "v".into(), model: "m".into(), serial: "s".into() };
/// let registry = Registry::new(&log, RegistryConfig::default())?;
/// let disk = DiskSpec::u2(id, pool, identity);
///
/// registry.use_only_these_disks(Generation(1), [disk.clone()])?;
/// registry.adopt(disk)?;
/// registry.offer_dataset(id, DatasetName::DEBUG)?;
/// registry.finish_recovery();
///
/// for release in registry.use_only_these_disks(Generation(2), [])? {
/// #   #[cfg(target_os = "linux")]
///     println!("{} can be exported", release.relinquished().await?.pool());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

impl Registry {
    /// A registry with no disks, which gives no proof until
    /// [`finish_recovery`](Self::finish_recovery).
    ///
    /// Fails if the configured root cannot be resolved. Real paths start with
    /// its canonical form.
    pub fn new(log: &Logger, mut config: RegistryConfig) -> io::Result<Self> {
        config.root = config.root.canonicalize_utf8().map_err(|error| {
            let message =
                format!("cannot use {:?} as the root: {error}", config.root);
            io::Error::new(error.kind(), message)
        })?;
        crate::threads::timer::start()?;
        let mounts = Mounts::new(config.root.clone(), config.require_mounts);
        Self::with_mounts(log, config, mounts)
    }

    pub(crate) fn with_mounts(
        log: &Logger,
        config: RegistryConfig,
        mounts: Arc<Mounts>,
    ) -> io::Result<Self> {
        crate::threads::timer::start()?;
        let log = log.new(o!("component" => "disk-lease"));
        Ok(Self(Shared::new(log, config, mounts)))
    }

    /// A handle for the consumer that inventory will call `name`. Handles with
    /// one name share their claims.
    pub fn consumer(&self, name: impl AsRef<str>) -> Consumer {
        Consumer::new(&self.0, name.as_ref())
    }

    /// Sets the U.2s that the control plane wants, at most 1,024.
    ///
    /// Every other U.2 stops granting leases, and its holders are asked to let
    /// go. This gives a [`Release`] for each disk that left, adopted or
    /// not, and waits for none of them. A disk whose pool or hardware
    /// changes leaves, and is wanted anew.
    ///
    /// Repeating the current generation does nothing and gives no releases. An
    /// older one is refused, and so is the current one with other disks.
    pub fn use_only_these_disks(
        &self,
        generation: Generation,
        disks: impl IntoIterator<Item = DiskSpec>,
    ) -> Result<Vec<Release>, IntentError> {
        let intent = Intent::new(generation, disks)?;
        let left = self.0.update(|state| state.set_intent(intent))?;
        Ok(left.into_iter().map(|left| Release::new(&self.0, left)).collect())
    }

    /// Fails as [`use_only_these_disks`](Self::use_only_these_disks) would, and
    /// changes nothing. Call it before ledgering a config.
    pub fn check_intent(
        &self,
        generation: Generation,
        disks: impl IntoIterator<Item = DiskSpec>,
    ) -> Result<(), IntentError> {
        let intent = Intent::new(generation, disks)?;
        self.0.read().check_intent(&intent)
    }

    /// Says that a disk's pool is on the sled. Repeating it is harmless, also
    /// for an unwanted disk that has been relinquished since.
    ///
    /// The disk is managed once it is wanted (if it is a U.2), and any earlier
    /// adoption of its id, pool or hardware is relinquished with its proofs
    /// dropped. A U.2 that the current intent does not want is releasing from
    /// the start, so give new intent first.
    ///
    /// A [lost](Self::lose) disk that is still wanted comes back as soon as its
    /// old leases are gone, and keeps its claims and datasets. Any other
    /// adoption starts with no datasets.
    pub fn adopt(&self, disk: DiskSpec) -> Result<(), FactError> {
        self.0.update(|state| state.adopt(disk))
    }

    /// Says that a disk's hardware went away. It drains like an expunged one.
    pub fn lose(&self, disk: DiskId) -> Result<Release, FactError> {
        Ok(Release::new(&self.0, self.0.update(|state| state.lose(disk))?))
    }

    /// Says that a dataset is mounted and may be used, with those nested in it.
    ///
    /// Repeating it is harmless. It undoes a withdrawal of the same dataset.
    pub fn offer_dataset(
        &self,
        disk: DiskId,
        dataset: DatasetName,
    ) -> Result<(), FactError> {
        self.0.update(|state| state.offer(disk, dataset))
    }

    /// Refuses new work on a dataset and those nested in it, until it is
    /// offered again or [destroyed](crate::Withdrawn::destroyed), and asks
    /// its users to let go. Files already open keep working.
    ///
    /// The dataset need not have been offered. Repeating it is harmless.
    pub fn withdraw_dataset(
        &self,
        disk: DiskId,
        dataset: DatasetName,
    ) -> Result<Withdrawal, FactError> {
        let drain =
            self.0.update(|state| state.withdraw(disk, dataset.clone()))?;
        Ok(Withdrawal::new(&self.0, dataset, drain))
    }

    /// Says that every pool on the sled has been adopted, wanted or not, and
    /// that whatever outlived the last process has been claimed again or
    /// stopped.
    pub fn finish_recovery(&self) {
        self.0.update(|state| {
            if !std::mem::replace(&mut state.recovered, true) {
                info!(state.log, "recovery is finished");
            }
        });
    }

    /// The disk's latest release, unless it has none or is managed again.
    #[must_use = "this finds a release, and does not start one"]
    pub fn release(&self, disk: DiskId) -> Option<Release> {
        let state = self.0.read();
        let mut adoptions =
            state.newest_first().filter(|a| a.spec().id() == disk);
        Some(Release::new(&self.0, adoptions.find_map(|a| a.release.clone())?))
    }

    /// The dataset's withdrawal, if it is withdrawn.
    #[must_use = "this finds a withdrawal, and does not start one"]
    pub fn withdrawal(
        &self,
        disk: DiskId,
        dataset: &DatasetName,
    ) -> Option<Withdrawal> {
        let state = self.0.read();
        let adoption = &state.adoptions[state.latest_adoption(disk).ok()?];
        let drain = adoption.withdrawals.get(dataset)?.clone();
        Some(Withdrawal::new(&self.0, dataset.clone(), drain))
    }

    /// The state and holders of every disk.
    pub fn inventory(&self) -> Inventory {
        self.0.read().inventory()
    }

    /// One disk's part of the inventory, or `None` if the disk is unknown.
    pub fn disk_status(&self, disk: DiskId) -> Option<DiskStatus> {
        self.0.read().disk_status(disk)
    }

    /// Follows the inventory from now on.
    pub fn watch(&self) -> InventoryWatch {
        InventoryWatch::new(&self.0)
    }

    /// Returns once the bytes and operations accepted so far, and the cleanup
    /// of files dropped so far, are done on every disk. Await it before
    /// exiting.
    ///
    /// It does not sync, and does not wait for closures or child processes. A
    /// hung disk holds it up. Cancel-safe.
    pub async fn flush(&self) {
        // A cancelled open ends in the first round, and queues its file's
        // cleanup.
        for _ in 0..2 {
            let flushes: Vec<_> = self
                .0
                .read()
                .adoptions
                .iter()
                .map(|a| a.disk.flush())
                .collect();
            for flush in flushes {
                // A failed write goes to its file's holder, and to the log.
                _ = flush.await;
            }
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}
