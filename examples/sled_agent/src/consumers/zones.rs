//! What instances, probes and services share: the life of a zone.
//!
//! The kernel keeps a zone's datasets, whatever becomes of this process. So
//! they are claimed, as one, before the install, and the claim is retracted
//! only after a confirmed halt.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use disk_lease::{Claim, Consumer, Location, PendingClaim, Recovery};
use slog::{Logger, info, warn};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{ZoneBundler, instances, probes};
use crate::datasets::Datasets;
use crate::error::{Error, Result, require_success};
use crate::os::ZoneRecord;

const MAX_ZONES: usize = 128;
const RETRY: Duration = Duration::from_millis(250);
/// A dying disk must not keep a zone from halting.
const BUNDLE_DEADLINE: Duration = Duration::from_secs(30);

/// One consumer's zones. Each has a task that owns its claim from the install
/// to the halt, and stops it when a disk is wanted back.
#[derive(Clone)]
pub struct Zones {
    log: Logger,
    consumer: Consumer,
    datasets: Datasets,
    bundler: ZoneBundler,
    /// Every zone that has a task, and the means to stop it.
    zones: Arc<Mutex<BTreeMap<String, CancellationToken>>>,
}

impl Zones {
    /// Claims again each of `consumer`'s zones that the last process left.
    pub async fn recover(
        log: &Logger,
        consumer: Consumer,
        recovery: &Recovery,
        datasets: &Datasets,
        bundler: &ZoneBundler,
    ) -> Result<Self> {
        let this = Self {
            log: log.clone(),
            consumer,
            datasets: datasets.clone(),
            bundler: bundler.clone(),
            zones: Arc::default(),
        };
        let mut found = datasets.os.zone_list().await?;
        found.retain(|zone| zone.owner == this.consumer.name());
        for zone in found {
            match this.claim_again(recovery, &zone) {
                Ok(claim) => {
                    let stop = this.reserve(&zone.name)?;
                    tokio::spawn(this.clone().supervise(claim, stop));
                }
                // What cannot be counted must be gone before recovery finishes.
                Err(error) => {
                    warn!(this.log, "halting {}: {error}", zone.name);
                    datasets.os.zone_halt(&zone.name).await?;
                }
            }
        }
        Ok(this)
    }

    fn claim_again(
        &self,
        recovery: &Recovery,
        zone: &ZoneRecord,
    ) -> disk_lease::Result<Claim> {
        let parts = zone.datasets.iter().map(|d| recovery.locate_dataset(d));
        let parts = parts.collect::<disk_lease::Result<Vec<_>>>()?;
        recovery.claim(&self.consumer, &zone.name, &parts[0], &parts[1..])
    }

    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// The zones that are starting, running or stopping.
    pub fn names(&self) -> Vec<String> {
        self.zones.lock().unwrap().keys().cloned().collect()
    }

    /// Installs and boots the zone that `pending` claims, under its name. If the
    /// caller goes away, the zone's task carries on.
    pub async fn start(
        &self,
        name: &str,
        pending: PendingClaim,
        image: Option<Location>,
    ) -> Result<()> {
        let (this, stop) = (self.clone(), self.reserve(name)?);
        let (report, booted) = oneshot::channel();
        tokio::spawn(async move {
            let claim = pending.begin();
            match this.boot(&claim, image).await {
                Ok(()) => {
                    _ = report.send(Ok(()));
                    this.supervise(claim, stop).await;
                }
                // The install may have got partway.
                Err(error) => {
                    this.halt(claim).await;
                    _ = report.send(Err(error));
                }
            }
        });
        booted.await.expect("a zone's task lasts as long as the runtime")
    }

    /// Asks a zone to stop, and says whether there is one.
    pub fn stop(&self, name: &str) -> bool {
        self.zones.lock().unwrap().get(name).map(|stop| stop.cancel()).is_some()
    }

    fn reserve(&self, name: &str) -> Result<CancellationToken> {
        let mut zones = self.zones.lock().unwrap();
        if zones.contains_key(name) {
            return Err(Error::Conflict(format!("zone {name} already exists")));
        } else if zones.len() >= MAX_ZONES {
            let message = format!("there are {MAX_ZONES} such zones already");
            return Err(Error::Unavailable(message));
        }
        Ok(zones.entry(name.to_owned()).or_default().clone())
    }

    async fn boot(&self, claim: &Claim, image: Option<Location>) -> Result<()> {
        self.datasets.os.zone_install(claim, self.consumer.name()).await?;
        if let Some(image) = image {
            let leases = self.consumer.leases();
            let (root, image) =
                (leases.path(&claim.location())?, leases.path(&image)?);
            let tar = root.disk().command("tar").current_dir(&root);
            require_success(tar.arg("-xf").leased_arg(&image).output().await?)?;
        }
        Ok(self.datasets.os.zone_boot(claim.key()).await?)
    }

    async fn supervise(self, claim: Claim, stop: CancellationToken) {
        let name = claim.key();
        let exited = async {
            while self.datasets.os.zone_is_running(name) {
                sleep(RETRY).await;
            }
        };
        // All three are cancel-safe. The request may be for any of the zone's
        // disks: a VM's storage need not be on its root's.
        tokio::select! {
            _ = claim.release_requested() => {}
            () = stop.cancelled() => {}
            () = exited => {}
        }
        match timeout(BUNDLE_DEADLINE, self.bundler.create(&claim)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!(self.log, "cannot bundle {name}: {error}"),
            Err(_) => warn!(self.log, "gave up bundling {name}"),
        }
        self.halt(claim).await;
    }

    /// For as long as the halt fails, the claim stands and inventory names it.
    async fn halt(&self, claim: Claim) {
        let (name, root) = (claim.key().to_owned(), claim.location());
        while let Err(error) = self.datasets.os.zone_halt(&name).await {
            warn!(self.log, "cannot halt {name}: {error}");
            sleep(RETRY).await;
        }
        claim.retract();
        info!(self.log, "zone {name} is halted");

        // A disk that is leaving may be dying too, so its roots are left for
        // whoever adopts it next.
        if owns_its_root(&name)
            && let Ok(lease) = self.consumer.lease(root.disk())
        {
            let destroy = self.datasets.destroy(root.disk(), root.dataset());
            if let Ok(Err(error)) =
                lease.run_until_release_requested(destroy).await
            {
                warn!(self.log, "cannot destroy the root of {name}: {error}");
            }
        }
        self.zones.lock().unwrap().remove(&name);
    }
}

/// A VM's or a probe's root comes and goes with it. A service's is the config's.
pub fn owns_its_root(zone: &str) -> bool {
    let prefixes = [instances::ZONE_PREFIX, probes::ZONE_PREFIX];
    prefixes.iter().any(|prefix| zone.starts_with(prefix))
}
