//! Disks that leave or die: noticing, fencing and exporting.

use std::sync::Arc;
use std::time::Duration;

use disk_lease::{DiskState, PoolName, Release, ReleaseError, Relinquished};
use slog::{info, warn};
use tokio::time::{sleep, timeout};

use super::{RECHECK, Reconciler};
use crate::deadline::DEADLINE;
use crate::error::{Error, Result};
use crate::os::PoolState;

const HEALTH_CHECK: Duration = Duration::from_millis(500);
/// How long to wait for a proof before trying to export without the audit.
const PROOF_PATIENCE: Duration = Duration::from_secs(10);
const EXPORT_RETRY: Duration = Duration::from_secs(1);

impl Reconciler {
    /// Tells the registry that a disk is lost when ZFS suspends its pool. The disk
    /// is fenced at once, because its holders can never finish. Only the operator
    /// fences a disk that still works.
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

    /// Exports the pool of a disk that has left, and keeps it exported until the
    /// pool is wanted again, or another disk takes over its id or hardware.
    pub(super) async fn tear_down(self: Arc<Self>, release: Release) {
        let pool = release.pool();
        while !self.is_wanted(pool) {
            let result = match self.try_export(&release).await {
                Ok(result) => result,
                Err(ReleaseError::BackInUse | ReleaseError::Forgotten) => break,
                // The disk is still held, and inventory says by whom.
                Err(ReleaseError::TimedOut(_)) => continue,
                Err(error) => Err(error.into()),
            };
            // Even a success is checked again. Each new proof reads the mount
            // table, and so finds a pool that someone has imported by hand.
            let pause = if result.is_ok() { RECHECK } else { EXPORT_RETRY };
            self.report_export(pool, result.err());
            sleep(pause).await;
        }
        self.report_export(pool, None);
    }

    /// The outer error says why there was no proof. The inner one says why the
    /// export failed.
    async fn try_export(
        &self,
        release: &Release,
    ) -> Result<Result<()>, ReleaseError> {
        let (os, pool) = (self.os.clone(), release.pool());
        if let Ok(PoolState::Suspended) = os.zpool_state(pool).await {
            return Ok(Err(Error::Unavailable("it is suspended".into())));
        }
        let proof = release.relinquished_within(PROOF_PATIENCE).await;
        if self.is_wanted(pool) {
            return Err(ReleaseError::BackInUse);
        }
        // An export that misses its deadline runs on and keeps its proof, so the
        // pool cannot be imported again underneath it.
        let exported = match proof {
            Ok(proof) => {
                let export = async move |proof: &Relinquished| {
                    os.zpool_export(proof.pool()).await
                };
                timeout(DEADLINE, proof.export(export)).await
            }
            // The registry allows this only if nothing holds the disk, and some
            // other sick pool or process keeps the audit from finishing.
            Err(ReleaseError::TimedOut(_)) => {
                let log = self.log.clone();
                let export = async move |pool| {
                    info!(log, "exporting {pool} without the audit");
                    os.zpool_export(pool).await
                };
                timeout(DEADLINE, release.export_unaudited(export)).await
            }
            Err(error) => return Err(error),
        };
        exported.unwrap_or_else(|elapsed| Ok(Err(elapsed.into())))
    }

    fn is_wanted(&self, pool: PoolName) -> bool {
        self.config().is_some_and(|config| config.disk_on(pool).is_some())
    }

    /// Shows in inventory why the pool is not exported, or clears that report.
    fn report_export(&self, pool: PoolName, failure: Option<Error>) {
        self.state.send_modify(|state| {
            let before = state.export_failures.remove(&pool.to_string());
            if let Some(cause) = failure.map(|error| error.to_string()) {
                if before.as_ref() != Some(&cause) {
                    warn!(self.log, "cannot export {pool}: {cause}");
                }
                state.export_failures.insert(pool.to_string(), cause);
            }
        });
    }
}
