//! The agent: the registry, its consumers, and the order in which they start.

use std::sync::Arc;

use anyhow::Context;
use camino::Utf8Path;
use disk_lease::{
    DatasetName, DiskIdentity, DiskSpec, PoolName, Registry, RegistryConfig,
};
use slog::{Logger, warn};
use uuid::Uuid;

use crate::consumers::{
    Artifacts, DebugCollector, DumpDevices, Instances, Ledger, Oxlog, Probes,
    Services, SupportBundles, TemporaryStorage, ZoneBundler, Zones,
};
use crate::datasets::Datasets;
use crate::os::{M2_DATASETS, M2_POOLS, Os};
use crate::reconciler::Reconciler;

pub struct Agent {
    pub os: Os,
    pub registry: Registry,
    pub reconciler: Arc<Reconciler>,
    pub instances: Instances,
    pub probes: Probes,
    pub support_bundles: SupportBundles,
    pub zone_bundler: ZoneBundler,
    pub artifacts: Artifacts,
    pub temporary_storage: TemporaryStorage,
    pub oxlog: Oxlog,
}

impl Agent {
    /// Returns once recovery is finished. The agent's tasks last as long as the
    /// runtime, and its zones outlast the process.
    pub async fn start(log: &Logger, root: &Utf8Path) -> anyhow::Result<Self> {
        let os = Os::attach(root)
            .await
            .with_context(|| format!("cannot use {root} as the root"))?;
        let config = RegistryConfig {
            root: root.to_owned(),
            require_mounts: false,
            ..Default::default()
        };
        let registry = Registry::new(log, config)?;
        let consumer = |name| registry.consumer(name);

        // 1. M.2s need no intent, so the ledger is read through a lease too.
        for pool in M2_POOLS {
            adopt(&registry, DiskSpec::m2(pool, identity(pool)), M2_DATASETS)?;
        }
        let ledger = Ledger::load(log, consumer("ledger")).await?;

        // 2. Intent, and then every pool that a survivor could be using.
        if let Some(config) = ledger.config() {
            registry
                .use_only_these_disks(config.generation, config.disk_specs())?;
        }
        adopt_u2s(log, &registry, &os, &ledger).await?;

        // 3. Each consumer claims what it left running.
        let zone_bundler = ZoneBundler::new(consumer("zone-bundles"));
        let zones =
            |name| Zones::recover(log, consumer(name), &os, &zone_bundler);
        let instances = Instances::new(zones("instances").await?);
        let probes = Probes::new(zones("probes").await?);
        let services = Services::new(zones("services").await?);
        let dump_devices =
            DumpDevices::recover(consumer("dump-devices"), &os).await?;
        let artifacts = Artifacts::recover(log, consumer("artifacts")).await;

        // 4. Only now does a count of zero mean anything.
        registry.finish_recovery();

        let datasets = Datasets { registry: registry.clone(), os: os.clone() };
        DebugCollector::spawn(log, consumer("debug-collector"), dump_devices);
        Ok(Self {
            reconciler: Reconciler::spawn(log, ledger, &datasets, services),
            support_bundles: SupportBundles::new(
                consumer("support-bundles"),
                datasets,
            ),
            temporary_storage: TemporaryStorage::new(consumer("zone-logs")),
            oxlog: Oxlog::new(consumer("oxlog")),
            instances,
            probes,
            zone_bundler,
            artifacts,
            os,
            registry,
        })
    }
}

/// Adopts the retired disks, the wanted ones, and then any other pool. Those
/// that are not wanted start out releasing, and so are proved free afresh.
async fn adopt_u2s(
    log: &Logger,
    registry: &Registry,
    os: &Os,
    ledger: &Ledger,
) -> anyhow::Result<()> {
    let mut unadopted = os.zpool_list().await?;
    let wanted = ledger.config().into_iter().flat_map(|c| c.disk_specs());
    // The reconciler adopts a replacement, once the disk that it replaces is
    // free.
    let wanted = wanted.filter(|disk| !ledger.replaces_retired(disk));

    for disk in ledger.retired().chain(wanted) {
        let pool = disk.pool();
        match adopt(registry, disk, os.zfs_list(pool).await?) {
            Ok(()) => unadopted.retain(|id| PoolName::External(*id) != pool),
            Err(error) => warn!(log, "cannot adopt a disk: {error}"),
        }
    }
    for pool in unadopted {
        // It needs an id of its own even if a replacement is waiting for the
        // pool.
        let is_free = registry.disk_status(pool.into()).is_none();
        let id = if is_free { pool } else { Uuid::new_v4() };
        let disk = DiskSpec::u2(id.into(), pool, identity(pool));
        let datasets = os.zfs_list(disk.pool()).await?;
        adopt(registry, disk, datasets)?;
    }
    Ok(())
}

fn adopt(
    registry: &Registry,
    disk: DiskSpec,
    datasets: impl IntoIterator<Item = DatasetName>,
) -> Result<(), disk_lease::FactError> {
    let id = disk.id();
    registry.adopt(disk)?;
    datasets.into_iter().try_for_each(|name| registry.offer_dataset(id, name))
}

/// A real agent reads this from the device that has the pool.
fn identity(pool: Uuid) -> DiskIdentity {
    let (vendor, model) = ("simulated".into(), "directory".into());
    DiskIdentity { vendor, model, serial: pool.to_string() }
}
