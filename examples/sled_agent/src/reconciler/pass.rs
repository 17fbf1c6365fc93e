//! One pass over one pool.

use std::collections::BTreeSet;
use std::sync::Arc;

use disk_lease::{DatasetName, DiskSpec, DiskState, ManagedDisk, Wait};
use slog::warn;

use super::Reconciler;
use crate::config::{SledConfig, is_known_kind, zone_of};
use crate::consumers::archive::{Logs, archive_logs};
use crate::consumers::owns_its_root;
use crate::error::{Error, Result};
use crate::os::PoolState;

type Names = BTreeSet<DatasetName>;

impl Reconciler {
    /// Gives what is left to do. A step that fails stops only those that need
    /// it.
    pub(super) async fn pass(
        self: &Arc<Self>,
        config: &SledConfig,
        disk: &DiskSpec,
    ) -> Vec<String> {
        let pool = disk.pool();
        let stopped = self.services.stop_unwanted(config, pool);
        // A zone's logs are bundled as it stops, so its root must last until
        // then.
        let may_destroy = stopped.is_ok();
        let mut results = vec![stopped];
        let steps = async {
            self.manage(disk).await?;
            // The owner's own work holds the disk, like anyone's.
            let lease = self.consumer.lease(disk.id())?;
            let wanted = config.datasets_on(pool);
            let found = self.os.zfs_list(pool).await?;
            results.extend(self.ensure(lease.disk(), &wanted, &found).await);

            // The roots of instances and probes are in no config.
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
            // A retired disk leaves the ledger before its id, pool or hardware is
            // used again. Otherwise a restart would take the new zones for its.
            this.ledger.lock().await.forget_replaced_by(&spec).await?;
            this.os.zpool_import(&spec).await
        };
        self.registry.import(disk.clone(), import).await?
    }

    /// Creates and offers the datasets. `ZONE` comes late: `DEBUG` must be there
    /// to take the former roots' logs, and no zone may land among those roots.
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
                let has_debug = wanted.contains(&DatasetName::DEBUG);
                wiped = self.wipe_former_roots(disk, found, has_debug).await?;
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

    /// Archives and destroys each root that no installed zone has, and gives
    /// their names. Each is offered by itself, since `ZONE` is not.
    async fn wipe_former_roots(
        &self,
        disk: ManagedDisk<'_>,
        found: &Names,
        has_debug: bool,
    ) -> Result<Names> {
        // A withdrawal from an earlier config would refuse those offers. To
        // offer `ZONE` is the only way to end it.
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
            self.registry.offer_dataset(disk.id(), name.clone()).await?;
            if has_debug {
                let logs = disk.dataset(name.clone())?.join("log")?;
                let archive = disk.dataset(DatasetName::DEBUG)?.join(zone)?;
                archive_logs(&logs, Logs::All, &archive).await?;
            } else {
                warn!(self.log, "no debug dataset can keep {zfs_name}'s logs");
            }
            self.datasets.destroy(disk.id(), name).await?;
            wiped.insert(name.clone());
        }
        Ok(wiped)
    }

    /// The dataset stays withdrawn from pass to pass, so that its users drain.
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
