//! The control plane's zones: a transient root, and perhaps a durable dataset.
//!
//! The config places both, on one pool or two. A durable dataset is mounted
//! inside its zone, so it has no path here and is claimed as a volume.

use disk_lease::{DatasetName, Location, PendingClaim, PoolName};

use super::Zones;
use crate::config::{Placement, SledConfig};
use crate::deadline::with_deadline;
use crate::error::{Error, Result};

pub struct Services(Zones);

impl Services {
    pub fn new(zones: Zones) -> Self {
        Self(zones)
    }

    /// Stops each zone on `pool` that `config` drops or moves. Returns an error
    /// for as long as any of them is still there.
    pub fn stop_unwanted(
        &self,
        config: &SledConfig,
        pool: PoolName,
    ) -> Result<()> {
        let wanted = runnable(config);
        let placement = |part: &Location| (part.pool(), part.dataset().clone());
        let mut result = Ok(());
        for claim in self.0.consumer().claims() {
            let (name, root) = (claim.key().to_owned(), claim.location());
            let parts = [vec![root], claim.volumes()].concat();
            let held = parts.iter().map(placement).collect();
            if parts.iter().any(|part| part.pool() == pool)
                && !wanted.contains(&(name.clone(), held))
                && self.0.stop(&name)
            {
                result = Err(Error::Unavailable(format!("{name} is stopping")));
            }
        }
        result
    }

    /// Starts the zones whose roots `config` puts on `pool`.
    pub async fn start_wanted(
        &self,
        config: &SledConfig,
        pool: PoolName,
    ) -> Vec<Result<()>> {
        let mut results = Vec::new();
        for (name, placement) in runnable(config) {
            if placement[0].0 == pool {
                let claim = || self.claim(&name, &placement);
                let start = self.0.start(&name, String::new(), None, claim);
                // The zone's other pool may be dying, and must not stall the pass
                // over this one.
                results.push(with_deadline(start).await);
            }
        }
        results
    }

    fn claim(&self, name: &str, on: &[Placement]) -> Result<PendingClaim> {
        let consumer = self.0.consumer();
        // Going through `ZONE` makes this fail until the former roots are gone.
        let lease = consumer.lease_pool(on[0].0)?;
        let root = lease.disk().dataset(DatasetName::ZONE)?.nested(name)?;
        let mut claim = root.root().prepare_claim(name)?;
        for (pool, durable) in &on[1..] {
            let lease = consumer.lease_pool(*pool)?;
            let durable = lease.disk().dataset(durable.clone())?;
            claim = claim.with_volume(&durable.location())?;
        }
        Ok(claim)
    }
}

/// The zones for which the config has every disk and dataset.
fn runnable(config: &SledConfig) -> Vec<(String, Vec<Placement>)> {
    let is_wanted = |(pool, dataset): &Placement| {
        config.disk_on(*pool).is_some()
            && config.datasets_on(*pool).contains(dataset)
    };
    let zones = config.zones.values();
    zones
        .filter_map(|zone| Some((zone.name(), zone.placement().ok()?)))
        .filter(|(_, on)| !on.is_empty() && on.iter().all(is_wanted))
        .collect()
}
