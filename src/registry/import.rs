//! Importing a pool, which is counted from before it starts until it has ended.

use std::fmt;
use std::sync::Arc;

use super::lifecycle::Event;
use super::shared::Shared;
use super::{FactError, Registry};
use crate::names::DiskSpec;
use crate::tasks::{detach, guarding};

/// Holds off every proof for a disk, and reports `outcome` when it is dropped.
struct ImportGuard {
    shared: Arc<Shared>,
    adoption: u64,
    outcome: Event,
}

impl Registry {
    /// Runs `import`, which imports or creates a disk's pool, and then adopts
    /// the disk. If `import` fails or panics, the disk has
    /// [failed](Self::fail) instead. This is also the retry for a disk that
    /// failed or was lost.
    ///
    /// `import` runs to its end as a tokio task, and until then the disk gives
    /// no proof, even if new intent removes it. So a deadline belongs around
    /// this call, where it stops only the waiting.
    ///
    /// ```
    /// # use disk_lease::{DiskState, testing::TestSled};
    /// # async fn zpool_import() -> Result<(), &'static str> { Err("the key is unavailable") }
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(1).await;
    /// # let (registry, disk) = (sled.registry(), sled.spec(sled.disk_ids()[0]));
    /// let imported = registry.import(disk, async || zpool_import().await).await?;
    /// assert!(imported.is_err());
    /// assert!(matches!(registry.inventory().disks[0].state, DiskState::Failed { .. }));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The outer one says that the disk is not wanted, conflicts with one in
    /// use, has a proof outstanding or is still being imported, and then
    /// `import` is not called. The inner one is `import`'s.
    pub async fn import<T, E, Fut>(
        &self,
        disk: DiskSpec,
        import: impl FnOnce() -> Fut + Send + 'static,
    ) -> Result<Result<T, E>, FactError>
    where
        T: Send + 'static,
        E: fmt::Display + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        let guard = ImportGuard {
            adoption: self.0.update(|state| state.begin_import(disk))?,
            shared: self.0.clone(),
            outcome: Event::Failed("its import did not return".into()),
        };
        let task = detach(async move {
            let (mut guard, result) =
                guarding(guard, async move { import().await }).await;
            guard.outcome = match &result {
                Ok(_) => Event::Adopted,
                Err(error) => Event::Failed(error.to_string()),
            };
            result
        });
        task.await.map_err(|_| FactError::RuntimeEnded)
    }
}

impl Drop for ImportGuard {
    fn drop(&mut self) {
        let outcome = self.outcome.clone();
        self.shared.update(|state| state.end_import(self.adoption, outcome));
    }
}
