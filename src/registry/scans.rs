//! Deciding when a drain is scanned, and when it gives a proof.

use std::time::Duration;

use slog::o;

use super::ReleaseError;
use super::drain::Target;
use super::lifecycle::Event;
use super::state::{Effect, State};
use crate::audit::{Audit, AuditReport, Findings};
use crate::count::rounded;

const FASTEST_SLOW_LOG: Duration = Duration::from_millis(1);

/// What a wait needs of the audit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AuditNeeded {
    Passed,
    /// The scan may have failed to finish, but it named no holder.
    NoHolderNamed,
}

/// Why a wait has no proof.
pub(super) enum NoProof {
    /// A holder or another blocker still delays the proof.
    Blocked,
    /// Only the scan that the wait asked for is outstanding.
    Scanning,
    /// No proof will ever be given.
    Failed(ReleaseError),
}

impl State {
    /// Whether only the audit stands between a drain and its proof.
    pub(super) fn is_ready(&self, target: &Target) -> bool {
        let adoption = &self.adoptions[&target.adoption];
        let owner_uses_disk = target.dataset.is_none()
            && (adoption.is_in_use() || adoption.destroying().next().is_some());
        self.recovered
            && !owner_uses_disk
            && adoption.disk.gate.is_drained(target.dataset.as_ref())
            && self.predecessors(adoption).next().is_none()
    }

    /// Whether the whole disk's pool is being imported, even for a later
    /// adoption.
    pub(super) fn is_importing(&self, target: &Target) -> bool {
        let mut importing = self.unfinished().filter(|a| a.is_importing);
        target.dataset.is_none()
            && importing.any(|a| a.spec().pool() == target.pool)
    }

    /// Whether the pool's latest adoption is exported.
    pub(super) fn is_exported(&self, target: &Target) -> bool {
        let mut adoptions = self.adoptions.values();
        let latest = adoptions.rfind(|a| a.spec().pool() == target.pool);
        latest.is_some_and(|adoption| adoption.is_exported())
    }

    /// Counts a proof, if one can be given. The wait keeps `first_scan` between
    /// tries: it is the number of the first scan to begin after the wait did.
    pub(super) fn try_prove(
        &mut self,
        target: &Target,
        needed: AuditNeeded,
        first_scan: &mut Option<u64>,
    ) -> Result<AuditReport, NoProof> {
        let Some(drain) = self.drain(target) else {
            return Err(NoProof::Failed(match self.spec(target.disk.into()) {
                Some(_) => ReleaseError::BackInUse,
                None => ReleaseError::Forgotten,
            }));
        };
        let first = *first_scan.get_or_insert(drain.next_scan());
        if !self.is_ready(target) || self.is_importing(target) {
            // The scan starts once the drain is ready, and its end wakes the wait.
            self.drain_mut(target).expect("it was just found").ask(first);
            return Err(NoProof::Blocked);
        }
        let report = if self.is_exported(target) {
            AuditReport::Exported
        } else {
            let findings =
                self.findings_since(target, first).ok_or(NoProof::Scanning)?;
            let is_enough = match needed {
                AuditNeeded::Passed => findings.is_pass(),
                AuditNeeded::NoHolderNamed => findings.holders.is_empty(),
            };
            if !is_enough {
                return Err(NoProof::Blocked);
            }
            self.audit_report(findings)
        };
        self.drain_mut(target).expect("it is ready").add_proof();
        Ok(report)
    }

    /// What scan `first` or a later one found, starting one if need be.
    fn findings_since(
        &mut self,
        target: &Target,
        first: u64,
    ) -> Option<Findings> {
        self.drain_mut(target)?.ask(first);
        // With the audit off, this scan is over at once, so ask again after it.
        self.scan_if_due(target);
        self.drain_mut(target)?.ask(first).cloned()
    }

    fn audit_report(&self, findings: Findings) -> AuditReport {
        match self.config.audit {
            Audit::Off => AuditReport::Skipped,
            Audit::Native => {
                AuditReport::Passed { uninspected: findings.uninspected }
            }
        }
    }

    pub(super) fn scan_if_due(&mut self, target: &Target) {
        if self.drain(target).is_some_and(|drain| drain.is_due())
            && self.is_ready(target)
            && !self.is_exported(target)
            && let Some(drain) = self.drain_mut(target)
        {
            drain.begin_scan();
            match self.config.audit {
                Audit::Off => self.record_scan(target, Findings::default()),
                Audit::Native => {
                    self.effects.push(Effect::Scan(target.clone()))
                }
            }
        }
    }

    pub(super) fn end_scan(&mut self, target: &Target, findings: Findings) {
        self.record_scan(target, findings);
        self.scan_if_due(target);
    }

    fn record_scan(&mut self, target: &Target, findings: Findings) {
        self.effects.push(Effect::Wake(target.changed.clone()));
        let Some(drain) = self.drain_mut(target) else { return };
        let is_news = drain.findings().is_none_or(|last| {
            (&last.holders, &last.unanswered, &last.error)
                != (&findings.holders, &findings.unanswered, &findings.error)
        });
        let took = rounded(drain.started.elapsed()).to_string();
        if !drain.end_scan(&findings) {
            return;
        }
        if !findings.is_pass() {
            self.record_failed_scan(target, &findings, is_news);
        } else if target.dataset.is_none() {
            let report = self.audit_report(findings);
            self.apply(target.adoption, Event::Drained(report));
        } else if is_news {
            let log = self.log_for(target).new(o!("took" => took));
            self.effects.push(Effect::Info(log, "dataset is withdrawn"));
        }
    }

    fn record_failed_scan(
        &mut self,
        target: &Target,
        findings: &Findings,
        is_news: bool,
    ) {
        let log = self.log_for(target);
        let mut warn = |message, key: &'static str, value: String| {
            self.effects.push(Effect::Warn(log.new(o!(key => value)), message));
        };
        if is_news {
            for holder in &findings.holders {
                warn("the audit found a holder", "holder", holder.to_string());
            }
            for what in &findings.unanswered {
                warn("the audit had no answer", "from", what.to_string());
            }
            if let Some(error) = &findings.error {
                warn("the audit failed", "error", format!("{error:?}"));
            }
        }

        let old = &self.adoptions[&target.adoption];
        if old.is_relinquished()
            && target.dataset.is_none()
            && !findings.holders.is_empty()
        {
            // Something has started to use the pool without a lease. The new
            // release starts with these findings, so that inventory names it.
            let number = self.release_again(target.adoption);
            if let Some(drain) = self.adoption_mut(number).drains.get_mut(&None)
            {
                drain.begin_scan();
                let target = drain.target.clone();
                self.record_scan(&target, findings.clone());
            }
        } else if let Some(drain) = self.drain_mut(target) {
            let ((pause, number), target) = (drain.back_off(), target.clone());
            let retry = move |state: &mut Self| {
                if let Some(drain) = state.drain_mut(&target) {
                    drain.retry(number);
                }
                state.scan_if_due(&target);
            };
            self.effects.push(Effect::After(pause, Box::new(retry)));
        }
    }

    /// Keeps one timer going while there is any drain. This runs at every change,
    /// so it leaves finding the unfinished ones to the timer.
    pub(super) fn time_drains(&mut self) {
        if !self.is_timing_drains
            && self.unfinished().any(|a| !a.drains.is_empty())
        {
            self.is_timing_drains = true;
            let period = self.config.slow_release.max(FASTEST_SLOW_LOG);
            let log = Box::new(Self::log_slow_drains);
            self.effects.push(Effect::After(period, log));
        }
    }

    fn log_slow_drains(&mut self) {
        self.is_timing_drains = false;
        let mut notes = Vec::new();
        for drain in self.unfinished().flat_map(|a| a.unfinished()) {
            let (age, target) = (drain.started.elapsed(), &drain.target);
            if age >= self.config.slow_release {
                for line in self.blockers(target).lines() {
                    let values = o!("age" => rounded(age).to_string(), "blocker" => line);
                    let log = self.log_for(target).new(values);
                    notes.push(Effect::Warn(log, "release is slow"));
                }
            }
        }
        self.effects.extend(notes);
    }
}
