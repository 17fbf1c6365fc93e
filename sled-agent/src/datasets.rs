//! Creating and destroying datasets, for the reconciler and for support
//! bundles.

use std::time::Duration;

use disk_lease::{DatasetName, ManagedDisk, Registry};
use uuid::Uuid;

use crate::error::Result;
use crate::os::Os;

#[derive(Clone)]
pub struct Datasets {
    pub registry: Registry,
    pub os: Os,
}

impl Datasets {
    /// Not cancel-safe: the claim would be left standing.
    pub async fn create(
        &self,
        disk: ManagedDisk<'_>,
        name: DatasetName,
    ) -> Result<()> {
        // Callers that shared a key would share the claim, and end each
        // other's.
        let key = format!("zfs create {}", Uuid::new_v4());
        let claim = disk.claim_volume(key, name)?;
        let created = self.os.zfs_create(&claim).await;
        claim.retract();
        Ok(created?)
    }

    /// Refuses new work on the dataset, and destroys it once it is idle. If
    /// that takes longer than `patience`, the error names the holders; call
    /// again.
    pub async fn destroy(
        &self,
        disk: ManagedDisk<'_>,
        name: DatasetName,
        patience: Duration,
    ) -> Result<()> {
        let withdrawal = self.registry.withdraw_dataset(disk.id(), name)?;
        let proof = withdrawal.withdrawn_within(patience).await?;
        self.os.zfs_destroy(disk, &proof).await?;
        proof.destroyed();
        Ok(())
    }
}
