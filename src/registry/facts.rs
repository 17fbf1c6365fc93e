//! Facts: what the owner has found and done, ordered by when it says so.

use std::sync::Arc;

use slog::info;

use super::adoption::Releasing;
use super::drain::Drain;
use super::state::State;
use super::{FactError, ReleaseCause, ReleaseError};
use crate::names::{DatasetName, DiskId, DiskSpec};

impl State {
    pub(super) fn adopt(&mut self, spec: DiskSpec) -> Result<(), FactError> {
        self.refuse_conflict(&spec)?;
        let unwanted_at = self.intent.as_ref().and_then(|intent| {
            let unwanted = spec.is_u2() && intent.wanting(&spec).is_none();
            unwanted.then_some(intent.generation)
        });
        // A disk that was removed and is wanted again starts afresh (invariant
        // 9).
        let last =
            self.adoptions.iter().rposition(|a| a.spec().overlaps(&spec));
        let current = last.filter(|&index| {
            let adoption = &self.adoptions[index];
            *adoption.spec() == spec
                && adoption.removed == unwanted_at.is_some()
        });
        if unwanted_at.is_some()
            && last.is_none()
            && self.stays_relinquished(&spec)
        {
            // Nothing exports an expunged pool, so every pass finds it again.
            return Ok(());
        }
        let index = current.unwrap_or_else(|| self.add_adoption(spec));
        self.mounts.refresh();
        self.adoptions[index].was_adopted = true;
        match unwanted_at {
            Some(generation) => {
                self.release(index, ReleaseCause::Unwanted { generation });
            }
            None => self.adoptions[index].present = true,
        }
        Ok(())
    }

    /// Whether the last word on this very disk is that it was removed and let
    /// go.
    fn stays_relinquished(&self, spec: &DiskSpec) -> bool {
        let old = self.history.iter().rfind(|old| old.spec().id() == spec.id());
        old.is_some_and(|old| {
            old.spec() == spec
                && old.removed
                && old.was_adopted
                && old.release_drain().is_some_and(|drain| drain.gives_proofs())
        })
    }

    fn refuse_conflict(&self, spec: &DiskSpec) -> Result<(), FactError> {
        let live =
            self.adoptions.iter().filter(|a| a.is_live()).map(|a| a.spec());
        // A U.2 may otherwise overlap a wanted disk: it is then what that disk
        // replaces, found after a restart.
        let wanted =
            self.intent.iter().flat_map(|intent| intent.disks.values());
        let wanted = wanted.filter(|wanted| {
            !spec.is_u2()
                || (wanted.id(), wanted.pool()) == (spec.id(), spec.pool())
        });
        match live.chain(wanted).find(|o| *o != spec && o.overlaps(spec)) {
            Some(other) => Err(FactError::Conflict {
                disk: spec.id(),
                pool: spec.pool(),
                other: other.id(),
                other_pool: other.pool(),
            }),
            None => Ok(()),
        }
    }

    pub(super) fn lose(&mut self, id: DiskId) -> Result<Releasing, FactError> {
        let index = self.latest_adoption(id)?;
        Ok(self.release(index, ReleaseCause::Lost))
    }

    pub(super) fn offer(
        &mut self,
        id: DiskId,
        name: DatasetName,
    ) -> Result<(), FactError> {
        let index = self.latest_adoption(id)?;
        let adoption = &mut self.adoptions[index];
        let withdrawals = &mut adoption.withdrawals;
        let enclosing =
            name.lineage().skip(1).find_map(|n| withdrawals.get_key_value(n));
        if let Some((outer, _)) = enclosing {
            return Err(FactError::ParentWithdrawn(outer.clone()));
        } else if withdrawals.get(&name).is_some_and(|drain| drain.has_proofs())
        {
            return Err(FactError::ProofHeld(name.clone()));
        }
        if let Some(drain) = withdrawals.remove(&name) {
            drain.void(ReleaseError::BackInUse);
        }
        let disk = &adoption.disk;
        if !disk.gate.offers(&name) {
            info!(disk.log, "dataset is offered"; "dataset" => %name);
            disk.gate.offer(name);
        }
        self.mounts.refresh();
        Ok(())
    }

    pub(super) fn withdraw(
        &mut self,
        id: DiskId,
        name: DatasetName,
    ) -> Result<Arc<Drain>, FactError> {
        let index = self.latest_adoption(id)?;
        if let Some(drain) = self.adoptions[index].withdrawals.get(&name) {
            return Ok(drain.clone());
        }
        let disk = self.adoptions[index].disk.clone();
        disk.gate.withdraw(&name);
        let drain = self.add_drain(&disk, Some(name.clone()));
        info!(drain.log, "dataset is draining");
        self.adoptions[index].withdrawals.insert(name, drain.clone());
        Ok(drain)
    }

    /// Forgets a destroyed dataset's withdrawal, and those finished within it.
    pub(super) fn forget_withdrawal(&mut self, drain: &Drain) {
        let (Some(index), Some(outer)) =
            (self.index_of(&drain.disk), &drain.dataset)
        else {
            return;
        };
        let withdrawals = &mut self.adoptions[index].withdrawals;
        let forgotten =
            withdrawals.extract_if(outer.clone().., |name, drain| {
                name.is_within(outer)
                    && drain.is_finished()
                    && !drain.has_proofs()
            });
        for (name, drain) in forgotten {
            drain.void(ReleaseError::BackInUse);
            drain.disk.gate.forget_withdrawal(&name);
        }
    }

    /// Fences what `drain` waits for. A finished drain's gate may be in use
    /// again.
    pub(super) fn fence(&mut self, drain: &Drain) {
        let Some(index) = self.index_of(&drain.disk) else { return };
        if drain.is_finished() {
            return;
        }
        info!(drain.log, "fence");
        drain.disk.gate.fence(drain.dataset.as_ref());
        if drain.dataset.is_none() {
            self.ahead_of(index)
                .for_each(|earlier| earlier.disk.gate.fence(None));
        }
    }

    pub(super) fn latest_adoption(
        &self,
        id: DiskId,
    ) -> Result<usize, FactError> {
        let latest = self.adoptions.iter().rposition(|a| a.spec().id() == id);
        latest.ok_or(FactError::NotAdopted(id))
    }
}
