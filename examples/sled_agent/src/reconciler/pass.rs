//! One pass over one pool.

use std::collections::BTreeSet;
use std::sync::Arc;

use disk_lease::{DatasetName, DiskSpec, DiskState, ManagedDisk, Wait};
use slog::warn;

use super::Reconciler;
use crate::config::{SledConfig, is_known_kind, zone_of};
use crate::consumers::archive::{Logs, archive_logs};
use crate::consumers::owns_its_root;
use crate::deadline::with_deadline;
use crate::error::{Error, Result};
use crate::os::PoolState;

type Names = BTreeSet<DatasetName>;

impl Reconciler {
    /// Makes the pool match the config, and returns the work that remains. A step
    /// that fails stops only the steps that depend on it.
    pub(super) async fn pass(
        self: &Arc<Self>,
        config: &SledConfig,
        disk: &DiskSpec,
    ) -> Vec<String> {
        let pool = disk.pool();
        let stopped = self.services.stop_unwanted(config, pool);
        // A zone's logs are bundled as it stops, so nothing is destroyed while a
        // zone is still stopping.
        let may_destroy = stopped.is_ok();
        let mut results = vec![stopped];
        let steps = async {
            self.manage(disk).await?;
            // The reconciler needs a lease for its own work, as any consumer does.
            let lease = self.consumer.lease(disk.id())?;
            let wanted = config.datasets_on(pool);
            let found = self.os.zfs_list(pool).await?;
            if found.contains(&DatasetName::CONFIG) {
                self.check_spare_ledger(lease.disk(), config).await?;
            }
            results.extend(self.ensure(lease.disk(), &wanted, &found).await);

            // VMs and probes have roots that no config lists, so those are kept.
            let mut orphans: Vec<_> = found.difference(&wanted).collect();
            orphans.retain(|name| {
                may_destroy
                    && is_known_kind(name)
                    && !zone_of(name).is_some_and(owns_its_root)
            });
            for name in orphans {
                results.push(self.destroy_orphan(lease.disk(), name).await);
            }
            lease.release();
            results.extend(self.services.start_wanted(config, pool).await);
            Ok(())
        };
        let outcome = steps.await;
        let errors =
            results.into_iter().chain([outcome]).filter_map(Result::err);
        errors.map(|error| error.to_string()).collect()
    }

    /// Imports the disk's pool, unless it is managed already.
    async fn manage(self: &Arc<Self>, disk: &DiskSpec) -> Result<()> {
        let unavailable = |message| Err(Error::Unavailable(message));
        let pool = self.os.zpool_state(disk.pool()).await?;
        let Some(status) = self.registry.disk_status(disk.id()) else {
            return unavailable("the disk is no longer wanted".into());
        };
        if pool == PoolState::Suspended {
            return unavailable("the pool is suspended".into());
        } else if status.state == DiskState::Managed
            && status.pool == disk.pool()
            && pool == PoolState::Online
        {
            return Ok(());
        }
        for wait in status.waiting_for {
            if let Wait::EarlierAdoption { disk: old, .. } = wait {
                return unavailable(format!("disk {old} is still releasing"));
            }
        }

        let (this, spec) = (self.clone(), disk.clone());
        let import = async move || {
            // Forget any retired disk with this id, pool or hardware. Otherwise a
            // restart would think that the new zones are on it, and halt them.
            this.ledger.lock().await.forget_replaced_by(&spec).await?;
            this.os.zpool_import(&spec).await
        };
        with_deadline(self.registry.import(disk.clone(), import)).await?
    }

    /// Fails, and switches to the newer config, if the disk has one. A disk that
    /// was away when the agent started may hold the only record of its own
    /// expungement.
    async fn check_spare_ledger(
        self: &Arc<Self>,
        disk: ManagedDisk<'_>,
        config: &SledConfig,
    ) -> Result<()> {
        let Some(spares) = self.spare_copies else { return Ok(()) };
        self.registry.offer_dataset(disk.id(), DatasetName::CONFIG).await?;
        // As on an M.2, a copy that cannot be read is passed over.
        if let Ok(Some(spare)) =
            spares.config(&disk.dataset(DatasetName::CONFIG)?).await
            && spare.generation > config.generation
        {
            self.set_config(spare).await?;
            return Err(Error::Conflict("the disk has a newer config".into()));
        }
        Ok(())
    }

    /// Creates and offers the datasets.
    ///
    /// `ZONE` is offered last, after the former zone roots are gone, so that no
    /// new zone starts among them. `DEBUG` must be there first to take their logs.
    async fn ensure(
        &self,
        disk: ManagedDisk<'_>,
        wanted: &Names,
        found: &Names,
    ) -> Vec<Result<()>> {
        let (zones, others): (Vec<_>, Vec<_>) = wanted
            .iter()
            .partition(|n| **n == DatasetName::ZONE || zone_of(n).is_some());
        let mut results = Vec::new();
        for name in others {
            results.push(self.offer(disk, name, found.contains(name)).await);
        }
        let offer_zones = async {
            let mut wiped = Names::new();
            if !zones.is_empty() && disk.dataset(DatasetName::ZONE).is_err() {
                wiped = self.wipe_former_roots(disk, found).await?;
            }
            for name in zones {
                let exists = found.contains(name) && !wiped.contains(name);
                self.offer(disk, name, exists).await?;
            }
            Ok(())
        };
        results.push(offer_zones.await);
        results
    }

    async fn offer(
        &self,
        disk: ManagedDisk<'_>,
        name: &DatasetName,
        exists: bool,
    ) -> Result<()> {
        if !exists {
            self.os.zfs_create(disk, name).await?;
        }
        Ok(self.registry.offer_dataset(disk.id(), name.clone()).await?)
    }

    /// Archives and destroys each zone root that no installed zone has, and
    /// returns their names.
    async fn wipe_former_roots(
        &self,
        disk: ManagedDisk<'_>,
        found: &Names,
    ) -> Result<Names> {
        // If an earlier config withdrew `ZONE`, nothing inside it can be offered
        // until `ZONE` itself is, so its former roots have to stay.
        if self.registry.withdrawal(disk.id(), &DatasetName::ZONE).is_some() {
            return Ok(Names::new());
        }
        let installed = self.os.zone_list().await?;
        let mut wiped = Names::new();
        for name in found {
            let zfs_name = format!("{}/{name}", disk.pool());
            let Some(zone) = zone_of(name) else { continue };
            if installed.iter().any(|zone| zone.datasets[0] == zfs_name) {
                continue;
            }
            // `ZONE` is not offered yet, so the root is offered by itself.
            self.registry.offer_dataset(disk.id(), name.clone()).await?;
            let archived = archive_root(disk, name, zone).await;
            // A disk that is leaving keeps its logs for whoever adopts it next.
            if disk.lease().is_release_requested() {
                return Err(Error::Conflict("the disk is leaving".into()));
            }
            // Zones matter more than old logs, so a debug dataset that is full
            // or missing does not stop this.
            self.datasets.destroy(disk.id(), name).await?;
            if let Err(error) = archived {
                let loss = format!("{zfs_name}: {error}");
                warn!(self.log, "logs are lost from {loss}");
                self.state.send_modify(|state| state.record_lost_logs(loss));
            }
            wiped.insert(name.clone());
        }
        Ok(wiped)
    }

    /// Destroys a dataset that the config has dropped. Withdrawing it first asks
    /// claims to let go, which a destroy never does, and keeps new users out
    /// between one pass and the next.
    async fn destroy_orphan(
        &self,
        disk: ManagedDisk<'_>,
        name: &DatasetName,
    ) -> Result<()> {
        let withdrawal =
            self.registry.withdraw_dataset(disk.id(), name.clone())?;
        match withdrawal.blockers().holders.first() {
            Some(holder) => {
                Err(Error::Conflict(format!("{name} is held by {holder}")))
            }
            None => self.datasets.destroy(disk.id(), name).await,
        }
    }
}

/// Moves all of a former root's logs to the debug dataset on the same disk.
async fn archive_root(
    disk: ManagedDisk<'_>,
    root: &DatasetName,
    zone: &str,
) -> disk_lease::Result<()> {
    let logs = disk.dataset(root.clone())?.join("log")?;
    let archive = disk.dataset(DatasetName::DEBUG)?.join(zone)?;
    archive_logs(&logs, Logs::All, &archive).await
}
