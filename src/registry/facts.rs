//! Facts about disks: what the owner has found and done, in the order in which
//! it says so, and what the library has seen for itself.

use slog::o;

use super::FactError;
use super::adoption::Adoption;
use super::drain::Target;
use super::lifecycle::{Departure, Event, Lifecycle, Presence};
use super::state::{Effect, State};
use crate::mounts::Mounts;
use crate::names::{DiskId, DiskSpec, Generation, PoolName, ReleaseCause};

impl State {
    pub(super) fn adopt(&mut self, spec: DiskSpec) -> Result<(), FactError> {
        self.refuse_conflict(&spec)?;
        let unwanted_at = self.unwanted_at(&spec);
        if unwanted_at.is_some() && self.stays_relinquished(&spec) {
            return Ok(());
        }
        let number = self.adoption_for(spec);
        self.apply(number, Event::Adopted);
        if let Some(generation) = unwanted_at {
            let cause = ReleaseCause::Unwanted { generation };
            self.apply(number, Event::Removed(cause));
        }
        Ok(())
    }

    pub(super) fn begin_import(
        &mut self,
        spec: DiskSpec,
    ) -> Result<u64, FactError> {
        self.refuse_conflict(&spec)?;
        if self.unwanted_at(&spec).is_some() {
            return Err(FactError::NotWanted(spec.id()));
        } else if let Some(old) =
            self.overlapping(&spec).find(|a| a.has_proofs())
        {
            return Err(FactError::BeingTornDown(old.spec().id()));
        } else if let Some(old) =
            self.overlapping(&spec).find(|a| a.is_importing)
        {
            // Otherwise each pass would add another `zpool` to one that has hung.
            return Err(FactError::Importing(old.spec().id()));
        }
        let number = self.adoption_for(spec);
        self.adoption_mut(number).is_importing = true;
        self.apply(number, Event::ImportBegan);
        Ok(number)
    }

    pub(super) fn end_import(&mut self, number: u64, outcome: Event) {
        let was_imported = matches!(outcome, Event::Adopted);
        let adoption = self.adoption_mut(number);
        adoption.is_importing = false;
        let spec = adoption.spec().clone();
        self.apply_and_log_failure(number, outcome);
        // During the import the disk may have been removed and then wanted
        // again, so that it needs a new adoption. If that is refused, inventory
        // shows the disk as pending or failed.
        if was_imported {
            _ = self.adopt(spec);
        }
    }

    /// Applies `Lost` or `Failed`, and gives the disk's release.
    pub(super) fn lose_or_fail(
        &mut self,
        id: DiskId,
        event: Event,
    ) -> Result<Target, FactError> {
        let wanted = self.intent.as_ref().and_then(|i| i.disks.get(&id));
        // An adoption that is over still gives the release, unless the disk has
        // been managed or wanted anew since.
        let current = self.current_adoption(id).filter(|a| {
            let is_wanted_anew = wanted.is_some() && a.is_removed();
            !a.is_over() || (a.release().is_some() && !is_wanted_anew)
        });
        let number = match (current, wanted) {
            (Some(adoption), _) => adoption.number,
            (None, Some(spec)) => {
                self.refuse_conflict(spec)?;
                self.add_adoption(spec.clone())
            }
            (None, None) => return Err(FactError::NotAdopted(id)),
        };
        // An earlier adoption that is still draining is on the same device.
        let adoption = &self.adoptions[&number];
        let earlier =
            self.predecessors(adoption).filter(|a| a.spec() == adoption.spec());
        for earlier in Vec::from_iter(earlier.map(|a| a.number)) {
            self.apply(earlier, event.clone());
        }
        self.apply_and_log_failure(number, event);
        let release = self.adoptions[&number].release();
        Ok(release.expect("it has departed").target.clone())
    }

    fn apply_and_log_failure(&mut self, number: u64, event: Event) {
        let adoption = &self.adoptions[&number];
        let before = adoption.lifecycle.departure().map(|d| &d.pool);
        if let Event::Failed(reason) = &event
            && before != Some(&Presence::Failed(reason.clone()))
        {
            let log =
                adoption.disk.log.new(o!("reason" => format!("{reason:?}")));
            self.effects.push(Effect::Warn(log, "disk has failed"));
        }
        self.apply(number, event);
    }

    /// Marks every adoption of the pool as exported. None of them can have
    /// counted holders: the others were over when the caller's proof was given,
    /// and the proof has kept any new one from being managed.
    pub(super) fn record_export(&mut self, pool: PoolName) {
        let same_pool =
            self.adoptions.values().filter(|a| a.spec().pool() == pool);
        for number in Vec::from_iter(same_pool.map(|a| a.number)) {
            self.apply(number, Event::Exported);
        }
    }

    /// The exported adoptions whose pools the last mount table lists, and which
    /// have had no adoption since.
    pub(super) fn wrongly_exported(&self, mounts: &Mounts) -> Vec<u64> {
        // This runs after every read of the table, and usually nothing is exported.
        if !self.adoptions.values().any(Adoption::is_exported) {
            return Vec::new();
        }
        let mut mounted = mounts.mounted_pools();
        let newest_first = self.adoptions.values().rev();
        let latest = newest_first.filter(|a| mounted.remove(&a.spec().pool()));
        let exported =
            latest.filter(|a| a.is_exported() && a.release().is_some());
        exported.map(|adoption| adoption.number).collect()
    }

    /// Shows a disk that was let go as releasing again, since its pool has been
    /// found in use. The old adoption stays over, and its release waits for the
    /// new one, whose number this gives.
    pub(super) fn release_again(&mut self, old: u64) -> u64 {
        let old = &self.adoptions[&old];
        let copy = (old.lifecycle.clone(), old.last_wanted);
        let number = self.add_adoption(old.spec().clone());
        let new = self.adoption_mut(number);
        (new.lifecycle, new.last_wanted) = copy;
        self.apply(number, Event::FoundInUse);
        number
    }

    /// The current generation, if it does not want this U.2.
    pub(super) fn unwanted_at(&self, spec: &DiskSpec) -> Option<Generation> {
        let intent = self.intent.as_ref().filter(|_| spec.is_u2())?;
        intent.wanting(spec).is_none().then_some(intent.generation)
    }

    /// The adoption that a fact about `spec` continues, or else a new one. A
    /// disk that was removed and is wanted again starts afresh (invariant 9).
    fn adoption_for(&mut self, spec: DiskSpec) -> u64 {
        let is_unwanted = self.unwanted_at(&spec).is_some();
        let last = self.overlapping(&spec).rfind(|a| !a.is_over());
        if let Some(last) = last
            && *last.spec() == spec
            && last.is_removed() == is_unwanted
        {
            return last.number;
        }
        // Earlier tries are forgotten, or a disk that fails on every pass would
        // fill the history.
        self.adoptions.retain(|_, old| {
            let is_retried = *old.spec() == spec && !old.is_removed();
            !(is_retried && old.is_over() && !old.has_proofs())
        });
        self.add_adoption(spec)
    }

    /// Whether adopting `spec` should change nothing. Until a removed pool is
    /// exported, the owner finds it again on every pass, and that needs no new
    /// audit unless the pool has been lost in between.
    fn stays_relinquished(&self, spec: &DiskSpec) -> bool {
        self.newest_first(spec.id()).next().is_some_and(|old| {
            matches!(
                old.lifecycle,
                Lifecycle::Relinquished(
                    Departure { pool: Presence::Present, .. },
                    ..
                )
            ) && old.spec() == spec
                && old.awaits_export()
                && self.predecessors(old).next().is_none()
        })
    }

    /// Fails if `spec` overlaps a different disk that is in use or wanted.
    pub(super) fn refuse_conflict(
        &self,
        spec: &DiskSpec,
    ) -> Result<(), FactError> {
        let in_use = self.overlapping(spec).filter(|a| a.is_in_use());
        // A U.2 may share a wanted disk's id if its pool differs. It is then
        // the disk that the wanted one replaces, found after a restart.
        let wanted = self.intent.as_ref().and_then(|i| i.disks.get(&spec.id()));
        let wanted =
            wanted.filter(|w| !spec.is_u2() || w.pool() == spec.pool());
        match in_use.map(Adoption::spec).chain(wanted).find(|o| *o != spec) {
            Some(other) => Err(FactError::Conflict {
                disk: spec.id(),
                pool: spec.pool(),
                other: other.id(),
                other_pool: other.pool(),
            }),
            None => Ok(()),
        }
    }
}
