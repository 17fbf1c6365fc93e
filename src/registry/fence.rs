//! Fencing a disk or dataset, and deciding that a dead disk is so long past its
//! fence that it may never be let go.

use super::adoption::Adoption;
use super::drain::Target;
use super::lifecycle::{Departure, Lifecycle, Presence};
use super::state::{Effect, State};
use crate::audit::{Findings, Unanswered};

impl Adoption {
    /// A claim rules this out, since its consumer can still halt the zone.
    pub(super) fn is_stuck(&self) -> bool {
        matches!(
            self.lifecycle,
            Lifecycle::Releasing(Departure {
                pool: Presence::Lost | Presence::Failed(_),
                ..
            })
        ) && self.release().is_some_and(|drain| drain.is_overdue)
            && !self.disk.gate.is_claimed(None)
            && self.is_held()
    }

    fn is_held(&self) -> bool {
        // A process that hangs on the disk may be unable to answer the audit.
        let names_a_process = |findings: &Findings| {
            let is_process = |from| matches!(from, &Unanswered::Process { .. });
            !findings.holders.is_empty()
                || findings.unanswered.iter().any(is_process)
        };
        self.is_importing
            || self.destroying().next().is_some()
            || !self.disk.gate.is_drained(None)
            || (self.release().and_then(|drain| drain.findings()))
                .is_some_and(names_a_process)
    }
}

impl State {
    /// Fences what a drain waits for. A disk's release also waits for the earlier
    /// adoptions that overlap it.
    pub(super) fn fence(&mut self, target: &Target) {
        let Some(drain) = self.drain(target) else { return };
        let adoption = &self.adoptions[&target.adoption];
        if adoption.is_over() || drain.has_passed() {
            return;
        }
        let earlier =
            self.predecessors(adoption).filter(|_| target.dataset.is_none());
        let drains = earlier.filter_map(Adoption::release).chain([drain]);
        for target in Vec::from_iter(drains.map(|d| d.target.clone())) {
            self.fence_one(target);
        }
    }

    fn fence_one(&mut self, target: Target) {
        let gate = self.adoptions[&target.adoption].disk.gate.clone();
        let files = gate.fence(target.dataset.as_ref());
        let note = Effect::Info(self.log_for(&target), "fence");
        self.effects.extend([
            Effect::Revoke(files),
            Effect::WakeHolders(gate),
            note,
        ]);
        if target.dataset.is_some() {
            return;
        }
        self.affects_every_drain = true;
        self.drain_mut(&target).expect("it was just found").is_fenced = true;
        let overdue = move |state: &mut Self| {
            // The drain has ended if the disk has come back into use.
            if let Some(drain) = state.drain_mut(&target) {
                drain.is_overdue = true;
            }
        };
        self.effects
            .push(Effect::After(self.config.stuck_after, Box::new(overdue)));
    }

    /// Logs a disk that has become stuck, or has ceased to be.
    pub(super) fn log_if_stuck(&mut self, number: u64) {
        let adoption = self.adoption_mut(number);
        let is_stuck = adoption.is_stuck();
        if std::mem::replace(&mut adoption.was_stuck, is_stuck) != is_stuck {
            let log = adoption.disk.log.clone();
            self.effects.push(match is_stuck {
                true => Effect::Warn(log, "disk is stuck"),
                false => Effect::Info(log, "disk is no longer stuck"),
            });
        }
    }
}
