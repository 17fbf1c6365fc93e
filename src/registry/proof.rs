//! Waiting until a drain can give a proof.
//!
//! A wait for a whole disk counts its proof as it returns. The caller must put
//! that in a `Relinquished`, which uncounts it, before its next `await`.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::drain::Target;
use super::scans::{AuditNeeded, NoProof};
use super::shared::Shared;
use super::{Blockers, ReleaseError};
use crate::audit::AuditReport;
use crate::tasks::run_until;
use crate::threads::ClockHold;

/// How far past its deadline a wait goes for the scan that it asked for.
const SCAN_GRACE: Duration = Duration::from_secs(1);

/// What `Release` and `Withdrawal` share.
#[derive(Clone)]
pub(super) struct DrainHandle {
    pub(super) shared: Arc<Shared>,
    pub(super) target: Target,
}

/// What a wait does when anything but its own scan is in the way.
#[derive(Clone, Copy, PartialEq)]
enum IfBlocked {
    Wait,
    GiveUp,
}

impl DrainHandle {
    pub(super) fn new(shared: &Arc<Shared>, target: Target) -> Self {
        Self { shared: shared.clone(), target }
    }

    pub(super) fn blockers(&self) -> Blockers {
        self.shared.read().blockers(&self.target)
    }

    pub(super) fn fence(&self) {
        self.shared.update(|state| state.fence(&self.target));
    }

    pub(super) async fn proof(&self) -> Result<AuditReport, ReleaseError> {
        self.wait(AuditNeeded::Passed, IfBlocked::Wait, &mut None).await
    }

    pub(super) async fn proof_within(
        &self,
        limit: Duration,
    ) -> Result<AuditReport, ReleaseError> {
        let outcome = timeout(
            limit.saturating_add(SCAN_GRACE),
            self.proof_if_free_within(limit),
        );
        let late = |_| Err(ReleaseError::TimedOut(self.blockers()));
        outcome.await.unwrap_or_else(late)
    }

    /// Waits up to `limit` for holders, and then for as long as one scan takes.
    /// A scan ends within seconds, whatever hangs.
    pub(super) async fn proof_if_free_within(
        &self,
        limit: Duration,
    ) -> Result<AuditReport, ReleaseError> {
        let (needed, scan) = (AuditNeeded::Passed, &mut None);
        match timeout(limit, self.wait(needed, IfBlocked::Wait, scan)).await {
            Ok(outcome) => outcome,
            Err(_) => self.wait(needed, IfBlocked::GiveUp, scan).await,
        }
    }

    /// Stands in for a proof when the audit names nobody, but cannot finish.
    pub(super) async fn unaudited(&self) -> Result<AuditReport, ReleaseError> {
        self.wait(AuditNeeded::NoHolderNamed, IfBlocked::GiveUp, &mut None)
            .await
    }

    pub(super) async fn read_mounts(&self) -> Result<(), ReleaseError> {
        let table = self.shared.mounts.read_table().await;
        table.map(drop).map_err(|e| ReleaseError::MountTable(e.to_string()))
    }

    /// `first_scan` records the scan that the wait asks for, so that a wait which
    /// is resumed after a timeout still accepts it.
    async fn wait(
        &self,
        needed: AuditNeeded,
        if_blocked: IfBlocked,
        first_scan: &mut Option<u64>,
    ) -> Result<AuditReport, ReleaseError> {
        let Self { shared, target } = self;
        // A proof for an exported pool needs no scan, but the pool must really
        // be gone. If the table lists it, this read makes it releasing again.
        if shared.read().is_exported(target) {
            self.read_mounts().await?;
        }
        // A paused clock stands still until our scan ends, even while that is
        // queued behind a scan that does not hold the clock.
        let mut clock = None;
        loop {
            // A `Notified` sees `notify_waiters` from the moment it is made.
            let drain_changed = target.changed.notified();
            let disks_changed = shared.disks_changed.notified();
            let outcome = shared.update_quietly(|state| {
                match state.try_prove(target, needed, first_scan) {
                    Err(NoProof::Blocked)
                        if if_blocked == IfBlocked::GiveUp =>
                    {
                        let blockers = state.blockers(target);
                        Err(NoProof::Failed(ReleaseError::TimedOut(blockers)))
                    }
                    outcome => outcome,
                }
            });
            clock = match outcome {
                Ok(audit) => return Ok(audit),
                Err(NoProof::Failed(error)) => return Err(error),
                Err(NoProof::Scanning) => clock.or_else(ClockHold::take),
                Err(NoProof::Blocked) => None,
            };
            _ = run_until(drain_changed, disks_changed).await;
        }
    }
}
