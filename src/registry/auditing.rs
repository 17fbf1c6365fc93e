//! Repeating the audit until it passes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use slog::warn;

use super::drain::{Drain, Stage};
use super::state::{Shared, State};
use crate::audit::{AuditReport, Auditor, Findings, Scope};
use crate::threads::timer;

const FIRST_RETRY: Duration = Duration::from_millis(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// Scans until nothing is found.
pub(super) fn start(
    shared: Weak<Shared>,
    audit: &Arc<Auditor>,
    drain: Arc<Drain>,
) {
    *drain.stage() = Stage::Auditing(Ok(Vec::new()));
    queue_scan(shared, audit.clone(), drain, FIRST_RETRY);
}

fn queue_scan(
    shared: Weak<Shared>,
    audit: Arc<Auditor>,
    drain: Arc<Drain>,
    pause: Duration,
) {
    let scope =
        Scope { pool: drain.disk.spec.pool(), dataset: drain.dataset.clone() };
    audit.clone().scan(scope, move |found| {
        let scan = match found.is_pass() || !found.holders.is_empty() {
            true => Ok(found),
            false => Err(found.error.unwrap_or_else(|| {
                format!("no answer from {}", found.unanswered[0])
            })),
        };
        let record = |shared: Arc<Shared>| {
            shared.update(|state| state.record_scan(&drain, scan))
        };
        if shared.upgrade().is_some_and(record) {
            let next = SLOWEST_RETRY.min(pause * 2);
            timer::after(pause, move || queue_scan(shared, audit, drain, next));
        }
    });
}

impl State {
    /// Says whether to scan again.
    fn record_scan(
        &mut self,
        drain: &Drain,
        scan: Result<Findings, String>,
    ) -> bool {
        if drain.is_finished() {
            return false;
        } else if !self.is_ready(drain) {
            *drain.stage() = Stage::Waiting;
            return false;
        }
        let found = match scan {
            Ok(Findings { holders, uninspected, .. }) if holders.is_empty() => {
                self.finish(drain, AuditReport::Passed { uninspected });
                return false;
            }
            scan => scan.map(|findings| findings.holders),
        };
        let mut stage = drain.stage();
        if !matches!(&*stage, Stage::Auditing(before) if *before == found) {
            match &found {
                Ok(holders) => holders.iter().for_each(|holder| {
                    warn!(drain.log, "the audit found a holder"; "holder" => %holder);
                }),
                Err(error) => warn!(drain.log, "the audit failed"; "error" => ?error),
            }
        }
        *stage = Stage::Auditing(found);
        true
    }
}
