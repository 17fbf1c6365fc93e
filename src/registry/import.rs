//! The guard that counts an import.

use std::fmt;
use std::sync::Arc;

use super::lifecycle::Event;
use super::shared::Shared;
use crate::names::DiskId;

/// An import of a pool, from [`Registry::import`](crate::Registry::import).
///
/// The disk gives no proof while this exists, even if new intent removes it.
/// Dropping it, as `?` or cancellation would, says that the import failed.
///
/// ```
/// # use disk_lease::{DiskState, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, disk) = (sled.registry(), sled.spec(sled.disk_ids()[0]));
/// # let zpool_import = async || Err::<(), _>("the key is unavailable");
/// let import = registry.import(disk)?;
/// match zpool_import().await {
///     Ok(()) => import.adopted(),
///     Err(error) => import.failed(error),
/// }
/// assert!(matches!(registry.inventory().disks[0].state, DiskState::Failed { .. }));
/// # Ok(()) }
/// ```
#[must_use = "dropping an import fails its disk"]
pub struct Import {
    shared: Arc<Shared>,
    disk: DiskId,
    adoption: u64,
    outcome: Event,
}

impl Import {
    pub(super) fn new(
        shared: &Arc<Shared>,
        disk: DiskId,
        adoption: u64,
    ) -> Self {
        let outcome = Event::Failed("its import was abandoned".into());
        Self { shared: shared.clone(), disk, adoption, outcome }
    }

    /// Says that the pool is imported, as [`adopt`](crate::Registry::adopt)
    /// would.
    pub fn adopted(mut self) {
        self.outcome = Event::Adopted;
    }

    /// Says that the disk cannot be managed, as [`fail`](crate::Registry::fail)
    /// would.
    pub fn failed(mut self, reason: impl fmt::Display) {
        self.outcome = Event::Failed(reason.to_string());
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        let outcome = self.outcome.clone();
        self.shared.update(|state| state.end_import(self.adoption, outcome));
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Import({})", self.disk)
    }
}
