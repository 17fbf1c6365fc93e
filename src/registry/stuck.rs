//! Deciding that a dead disk is past its deadline, and so may never be let go.

use super::adoption::Adoption;
use super::lifecycle::{Departure, Event, Fence, Lifecycle, Presence};
use super::state::{Effect, State};
use crate::audit::{Findings, Unanswered};

impl Adoption {
    /// A claim rules this out, since its consumer can still halt the zone.
    pub(super) fn is_stuck(&self) -> bool {
        matches!(
            self.lifecycle,
            Lifecycle::Releasing(Departure {
                pool: Presence::Lost | Presence::Failed(_),
                fence: Fence::Overdue,
                ..
            })
        ) && !self.disk.gate.is_claimed(None)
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
    /// Starts the deadline of a disk that has just been fenced.
    pub(super) fn start_stuck_deadline(&mut self, adoption: u64) {
        let release = self.adoptions[&adoption].release();
        let release = release.expect("it is releasing").target.clone();
        let overdue = move |state: &mut Self| {
            // The disk may have come back into use, and even have left again.
            if state.drain(&release).is_some() {
                state.apply(adoption, Event::FenceOverdue);
            }
        };
        self.effects.push(Effect::After(self.stuck_after, Box::new(overdue)));
    }

    /// Logs a disk that has become stuck, or has ceased to be.
    pub(super) fn log_if_stuck(&mut self, number: u64) {
        let adoption = self.adoption(number);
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
