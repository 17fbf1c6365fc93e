//! The control plane's zones: a transient root, and perhaps a durable dataset.
//!
//! The config places both, on one pool or two. A durable dataset is mounted
//! inside its zone, so it has no path here and is claimed as a volume.

use disk_lease::Claim;

use super::Zones;
use crate::config::{Placement, SledConfig};
use crate::error::{Error, Result};

pub struct Services(Zones);

impl Services {
    pub fn new(zones: Zones) -> Self {
        Self(zones)
    }

    /// Stops the zones that `config` drops or moves. Fails until they are gone.
    pub fn stop_unwanted(&self, config: &SledConfig) -> Result<()> {
        let wanted = runnable(config);
        let placement = |claim: &Claim| {
            (claim.location().pool(), claim.location().dataset().clone())
        };
        let mut result = Ok(());
        for name in self.0.names() {
            let held = self.0.claims(&name).iter().map(placement).collect();
            if !wanted.contains(&(name.clone(), held)) && self.0.stop(&name) {
                result = Err(Error::Unavailable(format!("{name} is stopping")));
            }
        }
        result
    }

    pub async fn start_wanted(&self, config: &SledConfig) -> Vec<Result<()>> {
        let mut results = Vec::new();
        for (name, placement) in runnable(config) {
            let claims = self.0.claims(&name);
            // One that is on its way off a disk is refused, and so is tried
            // again.
            if claims.is_empty()
                || claims.iter().any(Claim::is_release_requested)
            {
                results.push(self.start(&name, &placement).await);
            }
        }
        results
    }

    async fn start(&self, name: &str, placement: &[Placement]) -> Result<()> {
        let mut leases = Vec::new();
        for (pool, _) in placement {
            leases.push(self.0.consumer().lease_pool(*pool)?);
        }
        let mut datasets = Vec::new();
        for (lease, (_, dataset)) in leases.iter().zip(placement) {
            datasets.push(lease.disk().dataset(dataset.clone())?);
        }
        self.0.start(name, &datasets[0], &datasets[1..], None).await
    }
}

/// The zones for which the config has every disk and dataset.
fn runnable(config: &SledConfig) -> Vec<(String, Vec<Placement>)> {
    let is_wanted = |(pool, dataset): &Placement| {
        config.disk_specs().any(|disk| disk.pool() == *pool)
            && config.datasets_on(*pool).contains(dataset)
    };
    let zones = config.zones.values();
    zones
        .filter_map(|zone| Some((zone.name(), zone.placement().ok()?)))
        .filter(|(_, on)| !on.is_empty() && on.iter().all(is_wanted))
        .collect()
}
