//! Destroying datasets, for the reconciler, zones and support bundles.

use std::time::Duration;

use disk_lease::{DatasetName, DiskId, Registry, Withdrawn};

use crate::deadline::with_deadline;
use crate::error::Result;
use crate::os::Os;

/// How long open files are given to close before a destroy is refused.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Datasets {
    pub registry: Registry,
    pub os: Os,
}

impl Datasets {
    /// Destroys a dataset once nothing uses it.
    ///
    /// If a claim covers the dataset, or its files stay open for too long, the
    /// error is a conflict that names the holders. The dataset is then as it was,
    /// and no zone has been asked to halt.
    pub async fn destroy(
        &self,
        disk: DiskId,
        name: &DatasetName,
    ) -> Result<()> {
        let os = self.os.clone();
        let destroy =
            async move |proof: &Withdrawn| os.zfs_destroy(proof).await;
        with_deadline(self.registry.destroy_dataset(
            disk,
            name.clone(),
            PATIENCE,
            destroy,
        ))
        .await?
    }
}
