//! Waiting for a drain's proof, and keeping it counted.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::drain::Target;
use super::scans::{NotYet, Standard};
use super::shared::Shared;
use super::{Blockers, ReleaseError};
use crate::audit::AuditReport;
use crate::threads::ClockHold;

/// How far past its deadline a wait goes for the scan that it asked for.
const SCAN_GRACE: Duration = Duration::from_secs(1);

/// What `Release` and `Withdrawal` share.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) shared: Arc<Shared>,
    pub(super) target: Target,
}

pub(super) struct Proof {
    pub(super) handle: Handle,
    pub(super) audit: AuditReport,
}

/// One request for a proof, which may be awaited in stages.
struct Wait<'a> {
    handle: &'a Handle,
    standard: Standard,
    first_scan: Option<u64>,
}

impl Handle {
    pub(super) fn new(shared: &Arc<Shared>, target: Target) -> Self {
        Self { shared: shared.clone(), target }
    }

    pub(super) fn blockers(&self) -> Blockers {
        self.shared.read().blockers(&self.target)
    }

    pub(super) fn is_exported(&self) -> bool {
        self.shared.read().is_exported(&self.target)
    }

    pub(super) fn fence(&self) {
        self.shared.update(|state| state.fence(&self.target));
    }

    pub(super) async fn proof(&self) -> Result<Proof, ReleaseError> {
        self.wait(Standard::Passed).until_proved().await
    }

    pub(super) async fn proof_within(
        &self,
        limit: Duration,
    ) -> Result<Proof, ReleaseError> {
        let mut wait = self.wait(Standard::Passed);
        if let Ok(outcome) = timeout(limit, wait.until_proved()).await {
            return outcome;
        }
        let outcome = timeout(SCAN_GRACE, wait.until_blocked()).await;
        outcome.unwrap_or_else(|_| Err(ReleaseError::TimedOut(self.blockers())))
    }

    /// Stands in for a proof when the audit names nobody, but cannot finish.
    pub(super) async fn unaudited(&self) -> Result<Proof, ReleaseError> {
        self.wait(Standard::NoHolderNamed).until_blocked().await
    }

    fn wait(&self, standard: Standard) -> Wait<'_> {
        Wait { handle: self, standard, first_scan: None }
    }
}

impl Wait<'_> {
    async fn until_proved(&mut self) -> Result<Proof, ReleaseError> {
        self.run(false).await
    }

    async fn until_blocked(&mut self) -> Result<Proof, ReleaseError> {
        self.run(true).await
    }

    async fn run(&mut self, gives_up: bool) -> Result<Proof, ReleaseError> {
        let Handle { shared, target } = self.handle;
        let mut changes = shared.changed.subscribe();
        // A paused clock waits for our scan, even behind one that it does not.
        let mut clock = None;
        loop {
            let outcome = shared.update_quietly(|state| {
                match state.try_prove(
                    target,
                    self.standard,
                    &mut self.first_scan,
                ) {
                    Err(NotYet::Blocked) if gives_up => {
                        Ok(Err(ReleaseError::TimedOut(state.blockers(target))))
                    }
                    outcome => outcome,
                }
            });
            clock = match outcome {
                Ok(audit) => {
                    return Ok(Proof {
                        audit: audit?,
                        handle: self.handle.clone(),
                    });
                }
                Err(NotYet::Scanning) => clock.or_else(ClockHold::take),
                Err(NotYet::Blocked) => None,
            };
            changes.changed().await.expect("`shared` has the sender");
        }
    }
}

impl Drop for Proof {
    fn drop(&mut self) {
        let Handle { shared, target } = &self.handle;
        shared.update_quietly(|state| state.drop_proof(target));
    }
}
