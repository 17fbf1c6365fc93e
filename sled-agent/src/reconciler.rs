//! The config reconciler, which owns the registry: it gives intent as soon as a
//! config is ledgered, and facts as it makes the sled match.

use std::sync::Arc;
use std::time::Duration;

use disk_lease::{Consumer, DiskSpec, Generation, Registry, Wait};
use slog::{Logger, info};
use tokio::sync::{Mutex, Notify, watch};

use crate::config::SledConfig;
use crate::consumers::{Ledger, Services, instances, probes};
use crate::datasets::Datasets;
use crate::error::{Error, Result};

/// Between passes, while something is left to do and once nothing is.
const RETRY: Duration = Duration::from_millis(100);
const RECHECK: Duration = Duration::from_secs(5);

pub struct Reconciler {
    log: Logger,
    registry: Registry,
    consumer: Consumer,
    /// Intent is given with this locked, so the two always agree.
    ledger: Mutex<Ledger>,
    datasets: Datasets,
    services: Services,
    config_changed: Notify,
    progress: watch::Sender<Progress>,
}

/// How the last pass ended.
#[derive(Clone, Default, serde::Serialize, schemars::JsonSchema)]
pub struct Progress {
    /// The config that it worked towards.
    pub last_reconciled_generation: Option<Generation>,
    /// What it left for the next pass.
    pub unreconciled: Vec<String>,
}

impl Reconciler {
    pub fn spawn(
        log: &Logger,
        ledger: Ledger,
        datasets: &Datasets,
        services: Services,
    ) -> Arc<Self> {
        let reconciler = Arc::new(Self {
            log: log.clone(),
            registry: datasets.registry.clone(),
            consumer: datasets.registry.consumer("reconciler"),
            ledger: Mutex::new(ledger),
            datasets: datasets.clone(),
            services,
            config_changed: Notify::new(),
            progress: watch::Sender::default(),
        });
        tokio::spawn(reconciler.clone().run());
        reconciler
    }

    pub async fn config(&self) -> Option<SledConfig> {
        self.ledger.lock().await.config().cloned()
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Returns once `config` is ledgered, and the disks that it drops grant no
    /// more leases. It waits for no consumer. Not cancel-safe.
    pub async fn set_config(&self, config: SledConfig) -> Result<()> {
        config.validate()?;
        let generation = config.generation;
        let disks: Vec<_> = config.disk_specs().collect();
        let mut ledger = self.ledger.lock().await;
        self.registry.check_intent(generation, disks.clone())?;
        ledger.set_config(config).await?;
        self.registry.use_only_these_disks(generation, disks)?;
        self.config_changed.notify_one();
        Ok(())
    }

    async fn run(self: Arc<Self>) {
        loop {
            let progress = self.pass().await;
            let done = progress.unreconciled.is_empty();
            if !done && self.progress.borrow().unreconciled.is_empty() {
                info!(self.log, "the config is not applied yet";
                    "left" => ?progress.unreconciled);
            }
            self.progress.send_replace(progress);
            let pause = if done { RECHECK } else { RETRY };
            _ = tokio::time::timeout(pause, self.config_changed.notified())
                .await;
        }
    }

    /// No step waits for a holder, and none that fails stops the rest.
    async fn pass(&self) -> Progress {
        let mut ledger = self.ledger.lock().await;
        let Some(config) = ledger.config().cloned() else {
            return Progress::default();
        };
        let mut results = Vec::new();
        for disk in config.disk_specs() {
            results.push(self.adopt(&mut ledger, disk).await);
        }
        drop(ledger);

        // A zone's logs are bundled as it stops, so its root must last until
        // then.
        let stopped = self.services.stop_unwanted(&config);
        for disk in config.disk_specs() {
            let datasets =
                self.reconcile_datasets(&config, &disk, stopped.is_ok());
            results.extend(datasets.await.unwrap_or_else(|e| vec![Err(e)]));
        }
        results.push(stopped);
        results.extend(self.services.start_wanted(&config).await);

        let errors = results.into_iter().filter_map(Result::err);
        Progress {
            last_reconciled_generation: Some(config.generation),
            unreconciled: errors.map(|error| error.to_string()).collect(),
        }
    }

    /// A retired disk leaves the ledger before its id, pool or hardware is used
    /// again. Otherwise a restart would take the new zones for the old disk's.
    async fn adopt(&self, ledger: &mut Ledger, disk: DiskSpec) -> Result<()> {
        if ledger.replaces_retired(&disk) {
            let status = self.registry.disk_status(disk.id());
            for wait in status.into_iter().flat_map(|s| s.waiting_for) {
                if let Wait::EarlierAdoption { disk: old, .. } = wait {
                    let message = format!("disk {old} is still releasing");
                    return Err(Error::Unavailable(message));
                }
            }
            ledger.forget_replaced_by(&disk).await?;
        }
        Ok(self.registry.adopt(disk)?)
    }

    async fn reconcile_datasets(
        &self,
        config: &SledConfig,
        disk: &DiskSpec,
        may_destroy: bool,
    ) -> Result<Vec<Result<()>>> {
        // The owner's own work holds the disk, like anyone's.
        let lease = self.consumer.lease(disk.id())?;
        let wanted = config.datasets_on(disk.pool());
        let found = self.datasets.os.zfs_list(disk.pool()).await?;

        let mut results = Vec::new();
        for name in &wanted {
            let ensure = async {
                if !found.contains(name) {
                    self.datasets.create(lease.disk(), name.clone()).await?;
                }
                Ok(self.registry.offer_dataset(disk.id(), name.clone())?)
            };
            results.push(ensure.await);
        }
        // The roots of instances and probes are in no config.
        let orphans = found.difference(&wanted).filter(|name| {
            let prefixes = [instances::ZONE_PREFIX, probes::ZONE_PREFIX];
            !prefixes.iter().any(|prefix| name.as_str().contains(prefix))
        });
        for name in orphans.filter(|_| may_destroy).cloned().collect::<Vec<_>>()
        {
            let destroy =
                self.datasets.destroy(lease.disk(), name, Duration::ZERO);
            results.push(destroy.await);
        }
        Ok(results)
    }
}
