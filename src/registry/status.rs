//! Building the inventory from the registry's state. Nothing here touches a
//! disk.

use std::collections::BTreeSet;

use super::adoption::Adoption;
use super::drain::{Drain, Stage};
use super::state::State;
use super::{
    Blockers, DiskState, DiskStatus, Inventory, Wait, WithdrawalStatus,
};
use crate::count::Phase;
use crate::names::{DiskId, DiskSpec, ErrorKind};

/// The record that speaks for an id.
enum Current<'a> {
    Adopted(usize),
    /// Wanted, and nothing more.
    Wanted(&'a DiskSpec),
    Relinquished(&'a Adoption),
}

impl State {
    pub(super) fn inventory(&self) -> Inventory {
        let ids: BTreeSet<_> = self.known_disks().map(DiskSpec::id).collect();
        Inventory {
            generation: self.intent.as_ref().map(|intent| intent.generation),
            relinquished_through: self.relinquished_through(),
            recovery_finished: self.recovered,
            disks: ids
                .into_iter()
                .filter_map(|id| self.disk_status(id))
                .collect(),
        }
    }

    /// Those wanted, then those adopted, then those relinquished, newest first.
    pub(super) fn known_disks(&self) -> impl Iterator<Item = &DiskSpec> {
        let wanted =
            self.intent.iter().flat_map(|intent| intent.disks.values());
        wanted.chain(self.newest_first().map(Adoption::spec))
    }

    pub(super) fn newest_first(&self) -> impl Iterator<Item = &Adoption> {
        self.history.iter().chain(&self.adoptions).rev()
    }

    /// Why a disk that is not managed grants no lease.
    pub(super) fn refusal(&self, id: DiskId) -> ErrorKind {
        match self.current(id) {
            None => ErrorKind::UnknownDisk,
            Some(Current::Wanted(_)) => ErrorKind::Pending,
            Some(Current::Adopted(index))
                if self.adoptions[index].is_live() =>
            {
                ErrorKind::Pending
            }
            Some(_) => ErrorKind::Releasing,
        }
    }

    fn current(&self, id: DiskId) -> Option<Current<'_>> {
        let wanted = self.intent.as_ref().and_then(|i| i.disks.get(&id));
        let adopted = self.adoptions.iter().rposition(|a| a.spec().id() == id);
        let (adoption, current) = match adopted {
            Some(index) => (&self.adoptions[index], Current::Adopted(index)),
            None => match self.history.iter().rfind(|a| a.spec().id() == id) {
                Some(old) => (old, Current::Relinquished(old)),
                None => return wanted.map(Current::Wanted),
            },
        };
        Some(match wanted {
            Some(spec) if adoption.removed || adoption.spec() != spec => {
                Current::Wanted(spec)
            }
            _ => current,
        })
    }

    pub(super) fn disk_status(&self, id: DiskId) -> Option<DiskStatus> {
        let (spec, state, blockers, adoption) = match self.current(id)? {
            Current::Wanted(spec) => {
                let earlier =
                    self.adoptions.iter().filter(|a| a.spec().overlaps(spec));
                let mut blockers = Blockers::default();
                blockers.waiting_for.push(Wait::Adoption);
                blockers.add_earlier(earlier);
                blockers.add_proofs(self.predecessors(spec));
                (spec, DiskState::Pending, blockers, None)
            }
            Current::Adopted(index) => {
                let adoption = &self.adoptions[index];
                let (state, blockers) = self.adopted_status(index);
                (adoption.spec(), state, blockers, Some(adoption))
            }
            Current::Relinquished(old) => {
                let (cause, drain) = old.release.as_ref()?;
                let Stage::Done { audit, at, .. } = &*drain.stage() else {
                    return None;
                };
                let (cause, since, audit) = (*cause, *at, audit.clone());
                let state = DiskState::Relinquished { cause, since, audit };
                (old.spec(), state, Blockers::default(), None)
            }
        };
        let withdrawals = adoption.iter().flat_map(|a| &a.withdrawals);
        let withdrawals = withdrawals.filter(|(_, drain)| !drain.is_finished());
        let withdrawals = withdrawals.map(|(name, drain)| WithdrawalStatus {
            dataset: name.clone(),
            since: drain.since,
            blockers: self.blockers(drain),
        });
        Some(DiskStatus {
            id,
            pool: spec.pool(),
            state,
            holders: blockers.holders,
            waiting_for: blockers.waiting_for,
            datasets: adoption.map_or(Vec::new(), |a| a.disk.gate.offered()),
            withdrawals: withdrawals.collect(),
        })
    }

    fn adopted_status(&self, index: usize) -> (DiskState, Blockers) {
        let adoption = &self.adoptions[index];
        let (spec, phase) = (adoption.spec(), adoption.disk.gate.phase());
        if let Some((cause, drain)) = &adoption.release
            && !adoption.present
        {
            let (cause, since) = (*cause, drain.since);
            let fenced = phase == Phase::Fenced;
            let state = DiskState::Releasing { cause, since, fenced };
            return (state, self.blockers(drain));
        }
        let holders = adoption.disk.gate.holders(None);
        let mut blockers = Blockers { holders, waiting_for: Vec::new() };
        if phase == Phase::Open {
            return (DiskState::Managed, blockers);
        }
        let waits = [
            (spec.is_u2() && self.intent.is_none()).then_some(Wait::Intent),
            (!adoption.present).then_some(Wait::Adoption),
            adoption.release.is_some().then(|| earlier_adoption(spec)),
        ];
        blockers.waiting_for.extend(waits.into_iter().flatten());
        blockers.add_earlier(self.ahead_of(index));
        blockers.add_proofs(self.predecessors(spec));
        (DiskState::Pending, blockers)
    }

    pub(super) fn blockers(&self, drain: &Drain) -> Blockers {
        let mut blockers = Blockers::default();
        let index = self.index_of(&drain.disk).filter(|_| !drain.is_finished());
        let Some(index) = index else { return blockers };
        blockers.holders = drain.disk.gate.holders(drain.dataset.as_ref());
        if !self.recovered {
            blockers.waiting_for.push(Wait::Recovery);
        }
        blockers.add_earlier(self.ahead_of(index));
        blockers.add_audit(drain);
        blockers
    }
}

fn earlier_adoption(spec: &DiskSpec) -> Wait {
    Wait::EarlierAdoption { disk: spec.id(), pool: spec.pool() }
}

impl Blockers {
    fn add_earlier<'a>(&mut self, earlier: impl Iterator<Item = &'a Adoption>) {
        for adoption in earlier {
            self.waiting_for.push(earlier_adoption(adoption.spec()));
            self.holders.extend(adoption.disk.gate.holders(None));
            adoption
                .release_drain()
                .into_iter()
                .for_each(|d| self.add_audit(d));
        }
    }

    fn add_proofs<'a>(&mut self, old: impl Iterator<Item = &'a Adoption>) {
        for spec in old.filter(|old| old.has_proofs()).map(Adoption::spec) {
            self.waiting_for
                .push(Wait::Proof { disk: spec.id(), pool: spec.pool() });
        }
    }

    fn add_audit(&mut self, drain: &Drain) {
        match &*drain.stage() {
            Stage::Auditing(Ok(found)) => {
                self.holders.extend_from_slice(found);
                self.waiting_for.push(Wait::Audit);
            }
            Stage::Auditing(Err(error)) => {
                self.waiting_for
                    .push(Wait::AuditFailed { error: error.clone() });
            }
            _ => {}
        }
    }
}
