//! Inventory, as a plain view of the registry's state.

use std::collections::BTreeSet;

use super::adoption::Adoption;
use super::drain::{Drain, Target};
use super::lifecycle::{Departure, Lifecycle, Presence};
use super::state::State;
use super::{
    Blockers, DiskState, DiskStatus, Inventory, Wait, WithdrawalStatus,
};
use crate::audit::Findings;
use crate::names::{DiskId, DiskRef, DiskSpec, ErrorKind, PoolName};

impl State {
    pub(super) fn inventory(&self, mounted: &BTreeSet<PoolName>) -> Inventory {
        // The owner has missed a U.2 that is mounted, so it may be one that was
        // removed, and nothing has audited it.
        let knows_every_pool = mounted.iter().all(|&pool| {
            !matches!(pool, PoolName::External(_))
                || self.spec(pool.into()).is_some()
        });
        let through = |outstanding| {
            self.done_through(outstanding).filter(|_| knows_every_pool)
        };
        let ids: BTreeSet<_> = self.known_disks().map(DiskSpec::id).collect();
        let disks = ids.into_iter().filter_map(|id| self.disk_status(id));
        let exported_through = through(Adoption::awaits_export);
        Inventory {
            generation: self.intent.as_ref().map(|intent| intent.generation),
            relinquished_through: through(|a| !a.is_over()),
            exported_through: exported_through.min(self.export_limit),
            recovery_finished: self.recovered,
            disks: disks.collect(),
        }
    }

    /// The wanted disks, and then the adopted ones, newest first.
    fn known_disks(&self) -> impl Iterator<Item = &DiskSpec> {
        let wanted =
            self.intent.iter().flat_map(|intent| intent.disks.values());
        wanted.chain(self.adoptions.values().rev().map(Adoption::spec))
    }

    pub(super) fn spec(&self, disk: DiskRef) -> Option<&DiskSpec> {
        let mut managed = self.managed.values().map(|(disk, _)| &disk.spec);
        let named = |spec: &&DiskSpec| disk.names(spec);
        managed.find(named).or_else(|| self.known_disks().find(named))
    }

    /// Why a disk that is not managed grants no lease.
    pub(super) fn refusal(&self, disk: DiskRef) -> ErrorKind {
        let Some(spec) = self.spec(disk) else { return ErrorKind::UnknownDisk };
        // A pool's id may since have been given to another pool.
        let is_pending = match self.awaiting_adoption(spec.id()) {
            Some(wanted) => wanted == spec,
            None => self.current_adoption(spec.id()).is_some_and(|now| {
                now.spec() == spec && now.is_in_use() && !now.is_removed()
            }),
        };
        if is_pending { ErrorKind::Pending } else { ErrorKind::Releasing }
    }

    pub(super) fn newest_first(
        &self,
        id: DiskId,
    ) -> impl Iterator<Item = &Adoption> {
        self.adoptions.values().rev().filter(move |a| a.spec().id() == id)
    }

    /// The disk's newest adoption that is not over, or else its newest.
    pub(super) fn current_adoption(&self, id: DiskId) -> Option<&Adoption> {
        let unfinished = self.newest_first(id).find(|a| !a.is_over());
        unfinished.or_else(|| self.newest_first(id).next())
    }

    /// The wanted disk with this id, if it has no adoption for this intent yet.
    fn awaiting_adoption(&self, id: DiskId) -> Option<&DiskSpec> {
        let wanted = self.intent.as_ref()?.disks.get(&id)?;
        let latest = self.current_adoption(id);
        latest
            .is_none_or(|a| a.is_removed() || a.spec() != wanted)
            .then_some(wanted)
    }

    /// The state and blockers of a wanted disk that has no adoption yet.
    fn before_adoption(&self, spec: &DiskSpec) -> (DiskState, Blockers) {
        let mut blockers = Blockers::default();
        if let Err(conflict) = self.refuse_conflict(spec) {
            return (
                DiskState::Failed { reason: conflict.to_string() },
                blockers,
            );
        }
        blockers.waiting_for.push(Wait::Adoption);
        let earlier = self.overlapping(spec).filter(|a| !a.is_over());
        self.add_predecessors(&mut blockers, earlier);
        self.add_proofs(&mut blockers, spec);
        (DiskState::Pending, blockers)
    }

    pub(super) fn disk_status(&self, id: DiskId) -> Option<DiskStatus> {
        let (spec, (state, blockers), adoption) =
            match self.awaiting_adoption(id) {
                Some(spec) => (spec, self.before_adoption(spec), None),
                None => {
                    let adoption = self.current_adoption(id)?;
                    let status =
                        (adoption.state(), self.adoption_blockers(adoption));
                    (
                        adoption.spec(),
                        status,
                        Some(adoption).filter(|a| !a.is_over()),
                    )
                }
            };
        let drains = adoption.iter().flat_map(|a| a.drains.values());
        let withdrawals = drains.filter_map(|drain| {
            Some(WithdrawalStatus {
                dataset: drain.target.dataset.clone()?,
                since: drain.since,
                drained: drain.has_passed(),
                blockers: self.blockers(&drain.target),
            })
        });
        Some(DiskStatus {
            id,
            pool: spec.pool(),
            wanted: self.unwanted_at(spec).is_none(),
            state,
            holders: blockers.holders,
            waiting_for: blockers.waiting_for,
            datasets: adoption.map_or(Vec::new(), |a| a.disk.gate.offered()),
            withdrawals: withdrawals.collect(),
        })
    }

    fn adoption_blockers(&self, adoption: &Adoption) -> Blockers {
        let spec = adoption.spec();
        let wait = match (&adoption.lifecycle, adoption.release()) {
            _ if adoption.is_over() => return Blockers::default(),
            (Lifecycle::Releasing(_), Some(drain)) => {
                return self.blockers(&drain.target);
            }
            _ if adoption.is_importing => Some(Wait::Import),
            (Lifecycle::Expected, _) => Some(Wait::Adoption),
            (Lifecycle::Returning(_), _) => Some(earlier_adoption(spec)),
            _ => None,
        };
        let holders = adoption.disk.gate.holders(None);
        let mut blockers = Blockers { holders, waiting_for: Vec::new() };
        if !matches!(adoption.lifecycle, Lifecycle::Managed) {
            let needs_intent = spec.is_u2() && self.intent.is_none();
            let waits = needs_intent.then_some(Wait::Intent).into_iter();
            blockers.waiting_for.extend(waits.chain(wait));
            self.add_predecessors(&mut blockers, self.predecessors(adoption));
            self.add_proofs(&mut blockers, spec);
        }
        blockers
    }

    pub(super) fn blockers(&self, target: &Target) -> Blockers {
        let mut blockers = Blockers::default();
        let Some(drain) = self.drain(target) else { return blockers };
        let adoption = &self.adoptions[&target.adoption];
        blockers.holders = adoption.disk.gate.holders(target.dataset.as_ref());
        if self.is_importing(target) {
            blockers.waiting_for.push(Wait::Import);
        }
        if target.dataset.is_none() {
            let names = adoption.destroying().cloned();
            let waits = names.map(|dataset| Wait::Destroy { dataset });
            blockers.waiting_for.extend(waits);
        }
        if !self.recovered {
            blockers.waiting_for.push(Wait::Recovery);
        }
        self.add_predecessors(&mut blockers, self.predecessors(adoption));
        self.add_audit(&mut blockers, drain);
        blockers
    }

    fn add_predecessors<'a>(
        &self,
        blockers: &mut Blockers,
        predecessors: impl Iterator<Item = &'a Adoption>,
    ) {
        for earlier in predecessors {
            blockers.waiting_for.push(earlier_adoption(earlier.spec()));
            blockers.holders.extend(earlier.disk.gate.holders(None));
            if let Some(drain) = earlier.release() {
                self.add_audit(blockers, drain);
            }
        }
    }

    fn add_proofs(&self, blockers: &mut Blockers, spec: &DiskSpec) {
        for old in self.overlapping(spec).filter(|old| old.has_proofs()) {
            let (disk, pool) = (old.spec().id(), old.spec().pool());
            blockers.waiting_for.push(Wait::Proof { disk, pool });
        }
    }

    fn add_audit(&self, blockers: &mut Blockers, drain: &Drain) {
        let is_idle = drain.has_passed() && !drain.is_scanning;
        let target = &drain.target;
        if is_idle || !self.is_ready(target) || self.is_exported(target) {
            return;
        }
        let findings = drain.findings().cloned().unwrap_or_default();
        let Findings { holders, unanswered, error, .. } = findings;
        blockers.holders.extend(holders);
        let waits = &mut blockers.waiting_for;
        if unanswered.is_empty() && error.is_none() {
            waits.push(Wait::Audit);
        }
        waits.extend(
            unanswered.into_iter().map(|from| Wait::Unanswered { from }),
        );
        waits.extend(error.map(|error| Wait::AuditFailed { error }));
    }
}

impl Adoption {
    fn state(&self) -> DiskState {
        use Lifecycle::*;
        match self.lifecycle.clone() {
            Managed => DiskState::Managed,
            _ if self.is_importing && !self.is_removed() => {
                DiskState::Importing
            }
            Expected | Adopted | Returning(_) => DiskState::Pending,
            Releasing(Departure { cause, since, .. }) if self.is_stuck() => {
                DiskState::Stuck { cause, since }
            }
            Releasing(ref departure) | Relinquished(ref departure, ..)
                if let Presence::Failed(reason) = &departure.pool
                    && !departure.removed =>
            {
                DiskState::Failed { reason: reason.clone() }
            }
            Releasing(Departure { cause, since, .. }) => {
                let fenced = self.release().is_some_and(|d| d.is_fenced);
                DiskState::Releasing { cause, since, fenced }
            }
            Relinquished(Departure { cause, .. }, since, audit) => {
                DiskState::Relinquished { cause, since, audit }
            }
            Exported(Departure { cause, .. }, since) => {
                DiskState::Exported { cause, since }
            }
        }
    }
}

fn earlier_adoption(spec: &DiskSpec) -> Wait {
    Wait::EarlierAdoption { disk: spec.id(), pool: spec.pool() }
}
