//! The life of a zone, which instances, probes and services share.
//!
//! The kernel keeps using a zone's datasets even if this process dies. So one
//! claim covers all of them from before the install, and it ends only when the
//! kernel no longer has the zone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use disk_lease::{Claim, Consumer, Location, PendingClaim, Recovery};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use slog::{Logger, info, warn};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{ZoneBundler, instances, probes};
use crate::datasets::Datasets;
use crate::deadline::with_deadline;
use crate::error::{Error, Result, require_success};
use crate::os::ZoneRecord;

const MAX_ZONES: usize = 128;
const RETRY: Duration = Duration::from_millis(250);

/// One consumer's zones.
///
/// Each zone has a task, so that one which hangs on a dead disk delays no other.
#[derive(Clone)]
pub struct Zones {
    log: Logger,
    consumer: Consumer,
    datasets: Datasets,
    bundler: ZoneBundler,
    /// Every zone that is starting, running or stopping.
    zones: Arc<Mutex<BTreeMap<String, Zone>>>,
}

struct Zone {
    /// The request that started the zone, to recognise a repeat of it.
    request: String,
    /// The outcome of the start, which every repeat of the request is given too.
    started: Shared<BoxFuture<'static, Result<()>>>,
    stop: CancellationToken,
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
                    let stop = CancellationToken::new();
                    let started = async { Ok(()) }.boxed().shared();
                    let entry = Zone {
                        request: zone.request,
                        started,
                        stop: stop.clone(),
                    };
                    this.zones.lock().unwrap().insert(zone.name, entry);
                    tokio::spawn(this.clone().supervise(claim, stop));
                }
                // A zone that cannot be claimed in full would not be counted, so
                // it must be gone before recovery finishes.
                Err(error) => {
                    warn!(this.log, "halting {}: {error}", zone.name);
                    this.try_halt(&zone.name).await?;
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

    /// Installs and boots a zone on the datasets that `prepare` claims, and
    /// unpacks `image` in its root. If the caller goes away, the start carries on.
    ///
    /// If the same `request` has started the zone already, this gives the outcome
    /// of that start.
    pub async fn start(
        &self,
        name: &str,
        request: String,
        image: Option<Location>,
        prepare: impl FnOnce() -> Result<PendingClaim>,
    ) -> Result<()> {
        let conflict = |why| Err(Error::Conflict(format!("zone {name} {why}")));
        let is_asked_to_stop =
            self.claim(name).is_some_and(|c| c.release_request().is_some());
        let started = {
            let mut zones = self.zones.lock().unwrap();
            match zones.get(name) {
                Some(zone) if is_asked_to_stop || zone.stop.is_cancelled() => {
                    return conflict("is stopping");
                }
                Some(zone) if zone.request != request => {
                    return conflict("already exists, with other settings");
                }
                Some(zone) => zone.started.clone(),
                None if zones.len() >= MAX_ZONES => {
                    let message =
                        format!("there are {MAX_ZONES} such zones already");
                    return Err(Error::Unavailable(message));
                }
                None => {
                    let zone = self.spawn(prepare()?.begin(), request, image);
                    zones.entry(name.to_owned()).or_insert(zone).started.clone()
                }
            }
        };
        started.await
    }

    /// Asks a zone to stop. Returns false if there is no such zone.
    pub fn stop(&self, name: &str) -> bool {
        let zones = self.zones.lock().unwrap();
        zones.get(name).map(|zone| zone.stop.cancel()).is_some()
    }

    fn claim(&self, name: &str) -> Option<Claim> {
        self.consumer.claims().into_iter().find(|claim| claim.key() == name)
    }

    fn spawn(
        &self,
        claim: Claim,
        request: String,
        image: Option<Location>,
    ) -> Zone {
        let stop = CancellationToken::new();
        let (this, stopped, recorded) =
            (self.clone(), stop.clone(), request.clone());
        let start = tokio::spawn(async move {
            let (name, root) = (claim.key().to_owned(), claim.location());
            match this.boot(claim, &recorded, image).await {
                Ok(claim) => _ = tokio::spawn(this.supervise(claim, stopped)),
                Err(error) => {
                    this.remove(&name, &root).await;
                    return Err(error);
                }
            }
            Ok(())
        });
        let started =
            start.map(|result| result.expect("the task does not panic"));
        Zone { request, started: started.boxed().shared(), stop }
    }

    /// Any step can simply return its error. That drops the handle but not the
    /// claim, which stands until `remove` finds that the zone is gone.
    async fn boot(
        &self,
        claim: Claim,
        request: &str,
        image: Option<Location>,
    ) -> Result<Claim> {
        let os = &self.datasets.os;
        os.zone_install(&claim, self.consumer.name(), request).await?;
        if let Some(image) = image {
            let leases = self.consumer.leases();
            let (root, image) =
                (leases.path(&claim.location())?, leases.path(&image)?);
            let tar = root.disk().command("tar").current_dir(&root);
            require_success(tar.arg("-xf").leased_arg(&image).output().await?)?;
        }
        os.zone_boot(claim.key()).await?;
        Ok(claim)
    }

    /// Waits for a reason to stop the zone, and then bundles and removes it.
    async fn supervise(self, claim: Claim, stop: CancellationToken) {
        let (name, root) = (claim.key().to_owned(), claim.location());
        let exited = async {
            while self.datasets.os.zone_is_running(&name) {
                sleep(RETRY).await;
            }
        };
        // All three are cancel-safe. The request may be for any of the zone's
        // disks, since a VM's volumes need not be on the same disk as its root.
        tokio::select! {
            Some(request) = claim.release_requested() => {
                info!(self.log, "stopping {name}: {request}");
            }
            () = stop.cancelled() => {}
            () = exited => {}
        }
        // From here on, `start` reports that the zone is stopping.
        stop.cancel();
        // A dying disk must not keep the zone from halting.
        if let Err(error) = with_deadline(self.bundler.create(&claim)).await {
            warn!(self.log, "cannot bundle {name}: {error}");
        }
        drop(claim);
        self.remove(&name, &root).await;
    }

    /// Ends a zone, however far its start got. For as long as the halt fails,
    /// the claim stands and inventory names it.
    async fn remove(&self, name: &str, root: &Location) {
        while let Err(error) = self.try_halt(name).await {
            warn!(self.log, "cannot halt {name}: {error}");
            sleep(RETRY).await;
        }
        info!(self.log, "zone {name} is halted");

        // A disk that is leaving may be dying too. It grants no lease, so its
        // roots are left for whoever adopts it next.
        if owns_its_root(name)
            && let Ok(lease) = self.consumer.lease(root.disk())
        {
            let destroy = self.datasets.destroy(root.disk(), root.dataset());
            if let Ok(Err(error)) =
                lease.run_until_release_requested(destroy).await
            {
                warn!(self.log, "cannot destroy the root of {name}: {error}");
            }
        }
        self.zones.lock().unwrap().remove(name);
    }

    /// Halts the zone, and ends the claim of every zone that the kernel no longer
    /// has.
    async fn try_halt(&self, name: &str) -> Result<()> {
        let os = &self.datasets.os;
        os.zone_halt(name).await?;
        let exists =
            async |claim: &Claim| os.zone_is_installed(claim.key()).await;
        self.consumer.reconcile_claims(exists).await?;
        // A claim is skipped while another task has a handle to it.
        match self.claim(name) {
            Some(_) => Err(Error::Unavailable("its claim is in use".into())),
            None => Ok(()),
        }
    }
}

/// Whether the zone's root is created and destroyed with the zone, as a VM's or
/// a probe's is. A service's root lasts for as long as the config lists it.
pub fn owns_its_root(zone: &str) -> bool {
    let prefixes = [instances::ZONE_PREFIX, probes::ZONE_PREFIX];
    prefixes.iter().any(|prefix| zone.starts_with(prefix))
}
