//! Deciding that a dead disk is held only by system calls that will not return.

use std::collections::BTreeSet;
use std::time::Duration;

use super::adoption::Adoption;
use super::drain::Target;
use super::lifecycle::{Departure, Event, Fence, Lifecycle, Presence};
use super::shared::Effect;
use super::state::State;
use crate::audit::Sample;
use crate::count::Holder;

/// How long after a fence a dead disk's system calls are given up on.
const STUCK_AFTER: Duration = Duration::from_secs(2);
/// How often it is looked at from then on.
const SAMPLE_PERIOD: Duration = Duration::from_secs(1);

impl Adoption {
    pub(super) fn is_stuck(&self) -> bool {
        self.suspects().is_some_and(|suspects| {
            suspects.into_iter().all(|suspect| self.hangs.includes(suspect))
        })
    }

    /// The processes that must be seen to hang for the disk to be stuck, or
    /// `None` if something else rules that out.
    fn suspects(&self) -> Option<BTreeSet<u32>> {
        let Lifecycle::Releasing(Departure {
            pool: Presence::Lost | Presence::Failed(_),
            fence: Fence::Overdue,
            ..
        }) = self.lifecycle
        else {
            return None;
        };
        let owner_waits =
            self.imports > 0 || self.destroying().next().is_some();
        let mut holders = self.disk.gate.holders(None);
        if holders.is_empty() && !owner_waits {
            holders.clone_from(&self.release()?.findings()?.holders);
            if holders.is_empty() {
                return None;
            }
        }
        let mut suspects = BTreeSet::new();
        suspects.extend(owner_waits.then(std::process::id));
        for holder in holders {
            suspects.insert(match holder {
                // All that a fence leaves of a lease is system calls.
                Holder::Lease { .. } => continue,
                Holder::Claim { .. } => return None,
                Holder::Command { pid: Some(pid), .. }
                | Holder::Process { pid, .. } => pid,
                Holder::Command { pid: None, .. } | Holder::RealPath { .. } => {
                    std::process::id()
                }
            });
        }
        Some(suspects)
    }
}

impl State {
    /// Follows a disk that has just been fenced, until its release ends.
    pub(super) fn watch_for_hangs(&mut self, release: Target) {
        let overdue = move |state: &mut Self| {
            if state.drain(&release).is_some() {
                let lifecycle = &state.adoptions[&release.adoption].lifecycle;
                let fence = lifecycle.departure().map(|d| d.fence);
                // Otherwise an earlier fence is following it.
                if fence == Some(Fence::Recent) {
                    state.apply(release.adoption, Event::FenceOverdue);
                    state.sample(release);
                }
            }
        };
        self.effects.push(Effect::After(STUCK_AFTER, Box::new(overdue)));
    }

    fn sample(&mut self, release: Target) {
        let adoption = self.adoptions.get(&release.adoption);
        match adoption.and_then(Adoption::suspects) {
            Some(suspects) if !suspects.is_empty() => {
                self.effects.push(Effect::Sample(release, suspects));
            }
            _ => self.record_sample(release, Sample::default()),
        }
    }

    pub(super) fn record_sample(&mut self, release: Target, sample: Sample) {
        let Some(adoption) = self.adoptions.get_mut(&release.adoption) else {
            return;
        };
        adoption.hangs.record(sample);
        let (is_stuck, log) = (adoption.is_stuck(), adoption.disk.log.clone());
        let is_over = adoption.is_over();
        match (std::mem::replace(&mut adoption.was_stuck, is_stuck), is_stuck) {
            (false, true) => {
                self.effects.push(Effect::Warn(log, "disk is stuck"))
            }
            (true, false) => {
                self.effects.push(Effect::Info(log, "disk is no longer stuck"));
            }
            _ => {}
        }
        if !is_over && self.drain(&release).is_some() {
            let again = move |state: &mut Self| state.sample(release);
            self.effects.push(Effect::After(SAMPLE_PERIOD, Box::new(again)));
        }
    }
}
