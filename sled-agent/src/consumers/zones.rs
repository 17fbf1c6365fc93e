//! What instances, probes and services share: the life of a zone.
//!
//! The kernel keeps a zone's datasets, whatever becomes of this process. So
//! each is claimed before the install, and retracted only after a confirmed
//! halt.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use disk_lease::{Claim, Consumer, Dataset, LeasedPath};
use futures::future::select_all;
use slog::{Logger, info, warn};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::ZoneBundler;
use crate::error::{Error, Result, require_success};
use crate::os::{Os, ZoneRecord};

const MAX_ZONES: usize = 128;
const RETRY: Duration = Duration::from_millis(250);

/// One consumer's zones. Each has a task that stops it when a disk is wanted
/// back.
#[derive(Clone)]
pub struct Zones {
    log: Logger,
    consumer: Consumer,
    os: Os,
    bundler: ZoneBundler,
    /// Every zone that has claims, and the means to stop it.
    zones: Arc<Mutex<BTreeMap<String, CancellationToken>>>,
}

impl Zones {
    /// Claims again each of `consumer`'s zones that the last process left.
    pub async fn recover(
        log: &Logger,
        consumer: Consumer,
        os: &Os,
        bundler: &ZoneBundler,
    ) -> Result<Self> {
        let (log, os, bundler) = (log.clone(), os.clone(), bundler.clone());
        let this = Self { log, consumer, os, bundler, zones: Arc::default() };
        let mut found = this.os.zone_list().await?;
        found.retain(|zone| zone.owner == this.consumer.name());
        for zone in found {
            let stop = this.reserve(&zone.name)?;
            if let Err(error) = this.claim_again(&zone) {
                // What cannot be counted must be gone before recovery finishes.
                warn!(this.log, "halting {}: {error}", zone.name);
                this.os.zone_halt_and_uninstall(&zone.name).await?;
                stop.cancel();
            }
            tokio::spawn(this.clone().supervise(zone.name, stop));
        }
        Ok(this)
    }

    fn claim_again(&self, zone: &ZoneRecord) -> Result<()> {
        for (index, zfs_name) in zone.datasets.iter().enumerate() {
            let dataset = self.consumer.locate_dataset(zfs_name)?;
            self.consumer.claim_volume(key(&zone.name, index), &dataset)?;
        }
        Ok(())
    }

    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// The zones that are starting, running or stopping.
    pub fn names(&self) -> Vec<String> {
        self.zones.lock().unwrap().keys().cloned().collect()
    }

    /// The claims of one zone, the root's first.
    pub fn claims(&self, name: &str) -> Vec<Claim> {
        let mut claims = self.consumer.claims();
        claims.retain(|claim| claim.key().split('#').next() == Some(name));
        claims.sort_by(|a, b| a.key().cmp(b.key()));
        claims
    }

    /// Installs and boots a zone. The caller's leases can go once this returns.
    ///
    /// Not cancel-safe: the claims would be left standing.
    pub async fn start(
        &self,
        name: &str,
        root: &Dataset<'_>,
        volumes: &[Dataset<'_>],
        image: Option<&LeasedPath<'_>>,
    ) -> Result<()> {
        let stop = self.reserve(name)?;
        let boot = async {
            let mut claims = vec![root.claim(key(name, 0))?];
            for volume in volumes {
                let (disk, key) = (volume.disk(), key(name, claims.len()));
                claims.push(disk.claim_volume(key, volume.name().clone())?);
            }
            self.os.zone_install(name, self.consumer.name(), &claims).await?;
            if let Some(image) = image {
                let tar = root.disk().command("tar").current_dir(&root.root());
                let unpack = tar.arg("-xf").leased_arg(image).output();
                require_success(unpack.await?)?;
            }
            Ok(self.os.zone_boot(name).await?)
        };
        if let Err(error) = boot.await {
            // The install may have got partway.
            self.halt(name).await;
            return Err(error);
        }
        tokio::spawn(self.clone().supervise(name.to_owned(), stop));
        Ok(())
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

    async fn supervise(self, name: String, stop: CancellationToken) {
        let claims = self.claims(&name);
        if let Some(root) = claims.first() {
            // Any of its disks will do: a VM's storage need not be on its
            // root's.
            let requests =
                claims.iter().map(|c| Box::pin(c.release_requested()));
            let exited = async {
                while self.os.zone_is_running(&name) {
                    sleep(RETRY).await;
                }
            };
            // All three are cancel-safe.
            tokio::select! {
                _ = select_all(requests) => {}
                () = stop.cancelled() => {}
                () = exited => {}
            }
            if let Err(error) = self.bundler.create(&name, root).await {
                warn!(self.log, "cannot bundle the logs of {name}: {error}");
            }
        }
        self.halt(&name).await;
    }

    /// For as long as the halt fails, the claims stand and inventory names
    /// them.
    async fn halt(&self, name: &str) {
        while let Err(error) = self.os.zone_halt_and_uninstall(name).await {
            warn!(self.log, "cannot halt {name}: {error}");
            sleep(RETRY).await;
        }
        self.claims(name).into_iter().for_each(Claim::retract);
        self.zones.lock().unwrap().remove(name);
        info!(self.log, "zone {name} is halted");
    }
}

/// The key of the claim on a zone's `index`th dataset.
fn key(zone: &str, index: usize) -> String {
    format!("{zone}#{index}")
}
