//! The agent: the registry, its consumers, and the order in which they start.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use camino::Utf8Path;
use disk_lease::{Audit, Registry, RegistryConfig};
use slog::Logger;

use crate::adoption::{adopt_internal, adopt_u2s, find_newest_ledger};
use crate::consumers::{
    Artifacts, DebugCollector, DumpDevices, Instances, Ledger, Oxlog, Probes,
    Services, SupportBundles, TemporaryStorage, ZoneBundler, Zones,
};
use crate::datasets::Datasets;
use crate::os::{Os, Storage};
use crate::reconciler::Reconciler;

/// How long start-up waits for the first pass over every pool.
const FIRST_PASS: Duration = Duration::from_secs(10);
/// How soon a dead disk that is still held is reported as stuck. A real sled
/// would keep the library's default, which is too long for tests to wait.
const STUCK_AFTER: Duration = Duration::from_secs(5);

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
    pub async fn start(
        log: &Logger,
        root: &Utf8Path,
        storage: Storage,
        exports: bool,
    ) -> anyhow::Result<Self> {
        let os = Os::attach(root, storage)
            .await
            .with_context(|| format!("cannot use {root} as the root"))?;
        // A real sled always has the audit. A developer's Mac does not.
        let audit = match Audit::NATIVE_IS_SUPPORTED {
            true => Audit::Native,
            false => Audit::Off,
        };
        let config = RegistryConfig {
            root: root.to_owned(),
            audit,
            require_mounts: storage == Storage::Zfs,
            stuck_after: STUCK_AFTER,
            ..Default::default()
        };
        let (registry, recovery) = Registry::new(log, config)?;
        let consumer = |name| registry.consumer(name);
        let datasets = Datasets { registry: registry.clone(), os: os.clone() };

        // 1. Read the ledger. An M.2 is usable without a config, so even the
        // ledger is read through a lease.
        let missing = adopt_internal(&registry, &os).await?;
        let mut ledger = Ledger::load(log, consumer("ledger"), missing).await?;
        find_newest_ledger(log, &registry, &os, &mut ledger).await?;

        // 2. Say which disks are wanted, and then adopt every pool that a zone
        // from before the restart could be using.
        if let Some(config) = ledger.config() {
            registry
                .use_only_these_disks(config.generation, config.disk_specs())?;
        }
        let unwanted = adopt_u2s(log, &registry, &os, &ledger).await?;
        ledger.repair().await;

        // 3. Each consumer claims what it left running.
        let zone_bundler = ZoneBundler::new(consumer("zone-bundles"), &os);
        let zones = |name| {
            Zones::recover(
                log,
                consumer(name),
                &recovery,
                &datasets,
                &zone_bundler,
            )
        };
        let instances = Instances::new(zones("instances").await?);
        let probes = Probes::new(zones("probes").await?);
        let services = Services::new(zones("services").await?);
        let dump_devices =
            DumpDevices::recover(consumer("dump-devices"), &recovery, &os)
                .await?;
        let artifacts = Artifacts::recover(log, consumer("artifacts")).await;

        // 4. Every user of a disk is now counted, so proofs can be given.
        recovery.finish();

        let reconciler = Reconciler::spawn(
            log, ledger, &datasets, services, exports, unwanted,
        );
        let collector = DebugCollector {
            log: log.clone(),
            consumer: consumer("debug-collector"),
            os: os.clone(),
            dump_devices,
        };
        tokio::spawn(collector.run());
        // Wait a little, so that the first request finds the healthy disks ready.
        let generation = reconciler.config().map(|config| config.generation);
        let passed =
            reconciler.wait_for(|p| p.last_reconciled_generation == generation);
        _ = tokio::time::timeout(FIRST_PASS, passed).await;

        Ok(Self {
            reconciler,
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
