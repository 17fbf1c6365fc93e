//! Probes: a set of small zones, each rooted on any disk.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::Zones;
use crate::error::Result;

pub const ZONE_PREFIX: &str = "oxz_probe_";

pub struct Probes(Zones);

impl Probes {
    pub fn new(zones: Zones) -> Self {
        Self(zones)
    }

    /// Starts these probes and stops all others. A probe that was stopped because
    /// its disk left is started again on another disk.
    pub async fn set(&self, ids: &[Uuid]) -> Result<()> {
        let wanted: BTreeSet<_> =
            ids.iter().map(|id| format!("{ZONE_PREFIX}{id}")).collect();
        for name in self.0.names() {
            if !wanted.contains(&name) {
                self.0.stop(&name);
            }
        }
        let mut result = Ok(());
        for name in &wanted {
            let claim = || Ok(self.0.consumer().prepare_zone_claim(name)?);
            let started = self.0.start(name, String::new(), None, claim).await;
            result = result.and(started);
        }
        result
    }
}
