//! Intent: the U.2s that the control plane wants, ordered by generation.

use std::collections::{BTreeMap, HashMap};

use slog::info;

use super::adoption::Releasing;
use super::state::State;
use super::{IntentError, ReleaseCause};
use crate::names::{DiskId, DiskSpec, Generation};

const MAX_DISKS: usize = 1024;

#[derive(PartialEq)]
pub(super) struct Intent {
    pub(super) generation: Generation,
    pub(super) disks: BTreeMap<DiskId, DiskSpec>,
}

impl Intent {
    pub(super) fn new(
        generation: Generation,
        disks: impl IntoIterator<Item = DiskSpec>,
    ) -> Result<Self, IntentError> {
        let disks: Vec<_> = disks.into_iter().take(MAX_DISKS + 1).collect();
        if disks.len() > MAX_DISKS {
            return Err(IntentError::TooManyDisks { limit: MAX_DISKS });
        } else if let Some(internal) = disks.iter().find(|disk| !disk.is_u2()) {
            return Err(IntentError::NotU2(internal.id()));
        }
        require_distinct(&disks)?;
        let disks = disks.into_iter().map(|disk| (disk.id(), disk)).collect();
        Ok(Self { generation, disks })
    }

    /// This generation, if it wants exactly `spec`.
    pub(super) fn wanting(&self, spec: &DiskSpec) -> Option<Generation> {
        (self.disks.get(&spec.id()) == Some(spec)).then_some(self.generation)
    }
}

fn require_distinct<'a>(
    disks: impl IntoIterator<Item = &'a DiskSpec>,
) -> Result<(), IntentError> {
    let (mut ids, mut pools, mut hardware) =
        (HashMap::new(), HashMap::new(), HashMap::new());
    for disk in disks {
        let (id, pool) = (disk.id(), disk.pool());
        if ids.insert(id, ()).is_some() {
            return Err(IntentError::DuplicateId(id));
        } else if let Some(other) = pools.insert(pool, id) {
            return Err(IntentError::DuplicatePool {
                pool,
                disks: [other, id],
            });
        } else if let Some(identity) = disk.identity()
            && let Some(other) = hardware.insert(identity, id)
        {
            let (identity, disks) = (identity.clone(), [other, id]);
            return Err(IntentError::DuplicateHardware { identity, disks });
        }
    }
    Ok(())
}

impl State {
    pub(super) fn check_intent(&self, new: &Intent) -> Result<(), IntentError> {
        let requested = new.generation;
        match &self.intent {
            Some(old) if old == new => Ok(()),
            Some(old) if old.generation == requested => {
                Err(IntentError::Changed(requested))
            }
            Some(old) if old.generation > requested => {
                Err(IntentError::Outdated {
                    requested,
                    current: old.generation,
                })
            }
            _ => {
                let live = self.adoptions.iter().filter(|a| a.is_live());
                let internal =
                    live.map(|a| a.spec()).filter(|spec| !spec.is_u2());
                require_distinct(internal.chain(new.disks.values()))
            }
        }
    }

    /// Gives the release of each disk that left.
    pub(super) fn set_intent(
        &mut self,
        new: Intent,
    ) -> Result<Vec<Releasing>, IntentError> {
        self.check_intent(&new)?;
        if self.intent.as_ref() == Some(&new) {
            return Ok(Vec::new());
        }
        let generation = new.generation;
        info!(self.log, "new intent";
            "generation" => generation.0, "disks" => new.disks.len());

        // A disk that leaves is released even if it is not adopted: something
        // may be using its pool regardless.
        let old = self.intent.iter().flat_map(|old| old.disks.values());
        let leaving = old.filter(|spec| new.wanting(spec).is_none());
        let unadopted = leaving.filter(|spec| {
            !self.adoptions.iter().any(|a| !a.removed && a.spec() == *spec)
        });
        for spec in unadopted.cloned().collect::<Vec<_>>() {
            self.add_adoption(spec);
        }

        let mut left = Vec::new();
        for index in 0..self.adoptions.len() {
            let adoption = &mut self.adoptions[index];
            if adoption.removed || !adoption.spec().is_u2() {
                continue;
            }
            let cause =
                match (new.wanting(adoption.spec()), adoption.last_wanted) {
                    (Some(generation), _) => {
                        adoption.last_wanted = Some(generation);
                        continue;
                    }
                    (None, Some(_)) => ReleaseCause::Expunged { generation },
                    (None, None) => ReleaseCause::Unwanted { generation },
                };
            left.push(self.release(index, cause));
        }
        self.intent = Some(new);
        Ok(left)
    }

    /// See `Inventory::relinquished_through`. It needs no history.
    pub(super) fn relinquished_through(&self) -> Option<Generation> {
        let current =
            self.intent.as_ref().filter(|_| self.recovered)?.generation;
        let mut removed = self.adoptions.iter().filter(|a| a.removed);
        removed
            .try_fold(current, |through, a| Some(through.min(a.last_wanted?)))
    }
}
