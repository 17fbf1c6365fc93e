//! How new intent changes the registry's state: which disks leave, and how far
//! their removal has come.

use slog::o;

use super::IntentError;
use super::adoption::Adoption;
use super::drain::Target;
use super::intent::Intent;
use super::lifecycle::Event;
use super::state::{Effect, State};
use crate::names::{DiskSpec, Generation, ReleaseCause};

impl State {
    pub(super) fn check_intent(&self, new: &Intent) -> Result<(), IntentError> {
        if let Some(old) = &self.intent {
            let (requested, current) = (new.generation, old.generation);
            if old == new {
                return Ok(());
            } else if requested == current {
                return Err(IntentError::Changed(requested));
            } else if requested < current {
                return Err(IntentError::Outdated { requested, current });
            }
        }
        let in_use = self.unfinished().filter(|a| a.is_in_use());
        let mut m2s = in_use.map(Adoption::spec).filter(|s| !s.is_u2());
        let taken = m2s.find(|m2| new.disks.contains_key(&m2.id()));
        taken.map_or(Ok(()), |m2| Err(IntentError::DuplicateId(m2.id())))
    }

    /// Gives the release of each disk that left.
    pub(super) fn set_intent(
        &mut self,
        new: Intent,
    ) -> Result<Vec<Target>, IntentError> {
        self.check_intent(&new)?;
        if self.intent.as_ref() == Some(&new) {
            return Ok(Vec::new());
        }
        let generation = new.generation;
        let values =
            o!("generation" => generation.0, "disks" => new.disks.len());
        self.effects.push(Effect::Info(self.log.new(values), "new intent"));

        let kept = |a: &&Adoption| a.spec().is_u2() && !a.is_removed();
        let wanted = self.intent.iter().flat_map(|old| old.disks.values());
        let adopted = self.adoptions.values().filter(kept).map(Adoption::spec);
        let leaving =
            wanted.chain(adopted).filter(|s| new.wanting(s).is_none());
        for spec in Vec::from_iter(leaving.cloned()) {
            if self.needs_adoption_to_release(&spec, &new) {
                self.add_adoption(spec);
            }
        }

        let mut left = Vec::new();
        let numbers = self.adoptions.values().filter(kept).map(|a| a.number);
        for number in Vec::from_iter(numbers) {
            let adoption = self.adoption_mut(number);
            if new.wanting(adoption.spec()).is_some() {
                adoption.last_wanted = Some(generation);
                continue;
            }
            let cause = match adoption.last_wanted {
                Some(_) => ReleaseCause::Expunged { generation },
                None => ReleaseCause::Unwanted { generation },
            };
            let was_relinquished = adoption.is_relinquished();
            self.apply(number, Event::Removed(cause));
            let release = self.adoptions[&number].release();
            let release = release.filter(|_| !was_relinquished);
            left.extend(release.map(|drain| drain.target.clone()));
        }
        self.intent = Some(new);
        Ok(left)
    }

    /// Whether a disk that leaves needs a new adoption to be released under. It
    /// is audited even if it was never adopted, or was lost and relinquished
    /// long ago, since something may be using its pool. The exception is a disk
    /// whose pool or hardware belongs to one that stays.
    fn needs_adoption_to_release(&self, spec: &DiskSpec, new: &Intent) -> bool {
        let mut others = self.overlapping(spec).filter(|a| !a.is_removed());
        !others.any(|other| match other.spec() {
            same if same == spec => !other.is_relinquished(),
            _ if other.is_over() => false,
            other => !other.is_u2() || new.wanting(other).is_some(),
        })
    }

    /// The generation through which no removed disk is `outstanding`.
    pub(super) fn done_through(
        &self,
        outstanding: fn(&Adoption) -> bool,
    ) -> Option<Generation> {
        let current = self.intent.as_ref().filter(|_| self.recovered);
        let removed = self.adoptions.values().filter(|a| a.is_removed());
        let limits = removed.filter(|a| outstanding(a)).map(|a| a.last_wanted);
        limits.fold(current.map(|intent| intent.generation), Option::min)
    }
}
