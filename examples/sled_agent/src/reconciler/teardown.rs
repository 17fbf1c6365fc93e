//! Disks that leave or die: noticing, fencing and exporting.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use disk_lease::{DiskState, PoolName, Release, ReleaseError, Relinquished};
use slog::warn;
use tokio::time::{sleep, timeout};

use super::Reconciler;
use crate::error::{Error, Result};
use crate::os::PoolState;

const HEALTH_CHECK: Duration = Duration::from_millis(500);
/// How long a proof is awaited before asking whether the audit alone is stuck.
const PROOF_PATIENCE: Duration = Duration::from_secs(10);
const EXPORT_DEADLINE: Duration = Duration::from_secs(30);
const EXPORT_RETRY: Duration = Duration::from_secs(1);

impl Reconciler {
    /// Loses each disk whose pool is suspended, and fences it at once, since its
    /// holders cannot finish. A live disk is fenced only by the operator.
    pub(super) async fn watch_health(self: Arc<Self>) {
        loop {
            for disk in self.registry.inventory().disks {
                if let Ok(PoolState::Suspended) =
                    self.os.zpool_state(disk.pool).await
                    && let Ok(release) = self.registry.lose(disk.id)
                    && let DiskState::Managed
                    | DiskState::Releasing { fenced: false, .. } = disk.state
                {
                    warn!(self.log, "{} is suspended", disk.pool);
                    release.fence();
                }
            }
            sleep(HEALTH_CHECK).await;
        }
    }

    /// Exports the pool of a disk that is no longer wanted, unless it comes to
    /// be wanted again.
    pub(super) async fn tear_down(self: Arc<Self>, release: Release) {
        let pool = release.pool();
        while !self.is_wanted(pool) {
            match self.try_export(&release).await {
                Ok(Ok(()))
                | Err(ReleaseError::BackInUse | ReleaseError::Forgotten) => {
                    break;
                }
                // Inventory says who holds it.
                Err(ReleaseError::TimedOut(_)) => continue,
                Ok(Err(error)) => self.report(pool, error.to_string()),
                Err(error) => self.report(pool, error.to_string()),
            }
            sleep(EXPORT_RETRY).await;
        }
        self.state.send_modify(|state| {
            state.export_failures.remove(&pool.to_string());
        });
    }

    async fn try_export(
        self: &Arc<Self>,
        release: &Release,
    ) -> Result<Result<()>, ReleaseError> {
        let pool = release.pool();
        if let Ok(PoolState::Suspended) = self.os.zpool_state(pool).await {
            return Ok(Err(Error::Unavailable("it is suspended".into())));
        }
        let this = self.clone();
        match release.relinquished_within(PROOF_PATIENCE).await {
            Ok(proof) => {
                let export = async move |proof: &Relinquished| {
                    this.export(proof.pool()).await
                };
                proof.export(export).await
            }
            // This is refused, unless all that is wrong is that some other pool
            // or process keeps the audit from finishing.
            Err(ReleaseError::TimedOut(_)) => {
                release
                    .export_unaudited(async move |pool| this.export(pool).await)
                    .await
            }
            Err(error) => Err(error),
        }
    }

    /// An export that misses its deadline cannot be killed, and would go on if
    /// the device came back. So it is reported, and keeps its proof, which stops
    /// the pool from being used again under it.
    async fn export(&self, pool: PoolName) -> Result<()> {
        if self.is_wanted(pool) {
            return Err(Error::Conflict("it is wanted again".into()));
        }
        let mut export = pin!(self.os.zpool_export(pool));
        if let Ok(result) = timeout(EXPORT_DEADLINE, &mut export).await {
            return result;
        }
        self.report(pool, format!("it has hung for over {EXPORT_DEADLINE:?}"));
        export.await
    }

    fn is_wanted(&self, pool: PoolName) -> bool {
        self.config().is_some_and(|config| config.disk_on(pool).is_some())
    }

    fn report(&self, pool: PoolName, cause: String) {
        self.state.send_modify(|state| {
            let failures = &mut state.export_failures;
            if failures.get(&pool.to_string()) != Some(&cause) {
                warn!(self.log, "cannot export {pool}: {cause}");
                failures.insert(pool.to_string(), cause);
            }
        });
    }
}
