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

    /// Makes these the probes that run. One that lost its disk starts on
    /// another.
    pub async fn set(&self, ids: &[Uuid]) -> Result<()> {
        let wanted: BTreeSet<_> =
            ids.iter().map(|id| format!("{ZONE_PREFIX}{id}")).collect();
        let present = BTreeSet::from_iter(self.0.names());
        for name in present.difference(&wanted) {
            self.0.stop(name);
        }
        for name in wanted.difference(&present) {
            let claim = self.0.consumer().prepare_zone_claim(name)?;
            self.0.start(name, claim, None).await?;
        }
        Ok(())
    }
}
