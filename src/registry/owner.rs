//! The registry's public face.

use std::sync::Arc;
use std::{fmt, io};

use slog::Logger;

use super::drain::Target;
use super::intent::Intent;
use super::lifecycle::Event;
use super::log::library_log;
use super::proof::DrainHandle;
use super::shared::Shared;
use super::state::State;
use super::{
    Consumer, DiskStatus, FactError, IntentError, Inventory, InventoryWatch,
    Recovery, RegistryConfig, Release,
};
use crate::mounts::Mounts;
use crate::names::{DiskId, DiskSpec, Generation};
use crate::tasks::run_until;
use crate::threads::timer;

/// The record of which disks may be used, and who is using them.
///
/// Its owner gives it intent
/// ([`use_only_these_disks`](Self::use_only_these_disks)) and facts (every
/// other call that changes it). Only the async calls wait for a consumer or
/// the kernel. It stores nothing, and clones share one record.
///
/// ```
/// use disk_lease::{
///     DatasetName, DiskId, DiskIdentity, DiskSpec, Generation, Registry,
///     RegistryConfig,
/// };
/// # use uuid::Uuid;
/// # async fn zpool_import() -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let log = slog::Logger::root(slog::Discard, slog::o!());
/// # let (id, pool) = (DiskId(Uuid::new_v4()), Uuid::new_v4());
/// # let identity = DiskIdentity { vendor: "v".into(), model: "m".into(), serial: "s".into() };
/// let (registry, recovery) = Registry::new(&log, RegistryConfig::default())?;
/// let disk = DiskSpec::u2(id, pool, identity);
///
/// registry.use_only_these_disks(Generation(1), [disk.clone()])?;
/// registry.import(disk, async || zpool_import().await).await??;
/// # #[cfg(not(any(target_os = "macos", disk_lease_no_audit)))]
/// registry.offer_dataset(id, DatasetName::DEBUG).await?;
/// recovery.finish();
///
/// for release in registry.use_only_these_disks(Generation(2), [])? {
/// #   #[cfg(not(any(target_os = "macos", disk_lease_no_audit)))]
///     println!("{} can be exported", release.relinquished().await?.pool());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Registry(pub(super) Arc<Shared>);

impl Registry {
    /// A registry with no disks, which gives no proof until its [`Recovery`] is
    /// finished. Real paths start with the canonical form of the root.
    ///
    /// # Errors
    ///
    /// If the root cannot be resolved, or a thread cannot be started.
    pub fn new(
        log: &Logger,
        mut config: RegistryConfig,
    ) -> io::Result<(Self, Recovery)> {
        config.root = config.root.canonicalize_utf8().map_err(|error| {
            let message =
                format!("cannot use {:?} as the root: {error}", config.root);
            io::Error::new(error.kind(), message)
        })?;
        let mounts = Mounts::new(config.root.clone(), config.require_mounts);
        Self::with_mounts(log, config, mounts)
    }

    pub(crate) fn with_mounts(
        log: &Logger,
        config: RegistryConfig,
        mounts: Arc<Mounts>,
    ) -> io::Result<(Self, Recovery)> {
        timer::start()?;
        let shared = Shared::new(library_log(log), config, mounts);
        Ok((Self(shared.clone()), Recovery(shared)))
    }

    /// A handle for the consumer that inventory will call `name`. Handles with
    /// one name share their claims.
    pub fn consumer(&self, name: impl AsRef<str>) -> Consumer {
        Consumer { shared: self.0.clone(), name: name.as_ref().into() }
    }

    /// Sets the U.2s that the control plane wants, at most 1,024.
    ///
    /// Every other U.2 stops granting leases, and its holders are asked to let
    /// go. This gives a [`Release`] for each disk that left, adopted or
    /// not, and waits for none of them. A disk whose pool or hardware
    /// changes leaves, and is wanted anew.
    ///
    /// A disk that shares its pool or hardware with one in use, such as an M.2,
    /// is shown as [`Failed`](crate::DiskState::Failed), and the rest apply.
    /// Repeating the current generation does nothing and gives no releases.
    ///
    /// # Errors
    ///
    /// For an older generation, the current one with other disks, or a list
    /// with duplicate ids, a disk that is not a U.2, or more than 1,024 disks.
    pub fn use_only_these_disks(
        &self,
        generation: Generation,
        disks: impl IntoIterator<Item = DiskSpec>,
    ) -> Result<Vec<Release>, IntentError> {
        let intent = Intent::new(generation, disks)?;
        self.0.update(|state| {
            let left = state.set_intent(intent)?.into_iter();
            Ok(left.map(|target| self.release_of(state, target)).collect())
        })
    }

    /// Changes nothing. Call it before ledgering a config.
    ///
    /// # Errors
    ///
    /// As [`use_only_these_disks`](Self::use_only_these_disks) would fail.
    pub fn check_intent(
        &self,
        generation: Generation,
        disks: impl IntoIterator<Item = DiskSpec>,
    ) -> Result<(), IntentError> {
        let intent = Intent::new(generation, disks)?;
        self.0.read().check_intent(&intent)
    }

    /// Says that a disk's pool was found already imported. Repeating it is
    /// harmless, also for an unwanted disk that has been relinquished since.
    ///
    /// The disk is managed once it is wanted (if it is a U.2), and any earlier
    /// adoption of its id, pool or hardware is relinquished with its proofs
    /// dropped. A U.2 that the current intent does not want is releasing from
    /// the start, so give new intent first.
    ///
    /// A lost or failed disk that is still wanted comes back as soon as its
    /// old leases are gone, and keeps its claims and datasets. Any other
    /// adoption starts with no datasets.
    ///
    /// # Errors
    ///
    /// [`FactError::Conflict`].
    pub fn adopt(&self, disk: DiskSpec) -> Result<(), FactError> {
        self.0.update(|state| state.adopt(disk))
    }

    /// Says that a disk's hardware went away. It is released like an expunged
    /// one.
    /// Repeating it is harmless.
    ///
    /// # Errors
    ///
    /// If the disk is unknown, or its intent is impossible.
    pub fn lose(&self, disk: DiskId) -> Result<Release, FactError> {
        self.lose_or_fail(disk, Event::Lost)
    }

    /// Like [`lose`](Self::lose), for a disk that is present and cannot be
    /// managed. Inventory shows `reason`.
    ///
    /// # Errors
    ///
    /// As for `lose`.
    pub fn fail(
        &self,
        disk: DiskId,
        reason: impl fmt::Display,
    ) -> Result<Release, FactError> {
        self.lose_or_fail(disk, Event::Failed(reason.to_string()))
    }

    /// The disk's latest release, unless it has none or is managed again.
    #[must_use = "this finds a release, and does not start one"]
    pub fn release(&self, disk: DiskId) -> Option<Release> {
        let state = self.0.read();
        let drain = state.newest_first(disk).find_map(|a| a.release())?;
        Some(self.release_of(&state, drain.target.clone()))
    }

    /// The state and holders of every disk.
    pub fn inventory(&self) -> Inventory {
        self.0.inventory()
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
    /// of files dropped so far, are done on every disk that is not
    /// [`Stuck`](crate::DiskState::Stuck).
    ///
    /// It does not sync, and does not wait for closures or child processes.
    /// Cancel-safe.
    pub async fn flush(&self) {
        // A cancelled open ends in the first round, and queues its file's
        // cleanup.
        for _ in 0..2 {
            let disks: Vec<_> = (self.0.read().unfinished())
                .map(|adoption| (adoption.number, adoption.disk.clone()))
                .collect();
            let flushes = disks.iter().map(|(n, disk)| (*n, disk.flush()));
            // All of them start before any is awaited.
            for (number, flush) in Vec::from_iter(flushes) {
                // A failed write goes to its file's holder, and to the log.
                _ = run_until(flush, self.until_stuck(number)).await;
            }
        }
    }

    async fn until_stuck(&self, adoption: u64) {
        let mut changes = self.0.changed.subscribe();
        let is_stuck = |state: &State| {
            state.adoptions.get(&adoption).is_some_and(|a| a.is_stuck())
        };
        while !is_stuck(&self.0.read()) {
            changes.changed().await.expect("the registry has the sender");
        }
    }

    fn lose_or_fail(
        &self,
        disk: DiskId,
        event: Event,
    ) -> Result<Release, FactError> {
        self.0.update(|state| {
            let target = state.lose_or_fail(disk, event)?;
            Ok(self.release_of(state, target))
        })
    }

    fn release_of(&self, state: &State, target: Target) -> Release {
        let departure = state.adoptions[&target.adoption].lifecycle.departure();
        let cause = departure.expect("it has a release").cause;
        Release { handle: DrainHandle::new(&self.0, target), cause }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}
