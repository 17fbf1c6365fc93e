//! Destroying datasets, for the reconciler, zones and support bundles.

use std::time::Duration;

use disk_lease::{DatasetName, DiskId, Registry, Withdrawn};

use crate::error::Result;
use crate::os::Os;

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Datasets {
    pub registry: Registry,
    pub os: Os,
}

impl Datasets {
    /// Refuses new work on the dataset, and destroys it once it is idle. If that
    /// is not soon, the error names the holders and the dataset is as it was.
    pub async fn destroy(
        &self,
        disk: DiskId,
        name: &DatasetName,
    ) -> Result<()> {
        let os = self.os.clone();
        let destroy =
            async move |proof: &Withdrawn| os.zfs_destroy(proof).await;
        self.registry
            .destroy_dataset(disk, name.clone(), PATIENCE, destroy)
            .await?
    }
}
