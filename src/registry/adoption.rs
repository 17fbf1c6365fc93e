//! One stay of one disk, from when it is first known until it is forgotten.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::drain::{Drain, Target};
use super::lifecycle::Lifecycle;
use crate::io::Disk;
use crate::names::{DatasetName, DiskSpec, Generation};

pub(super) struct Adoption {
    pub(super) number: u64,
    pub(super) disk: Arc<Disk>,
    pub(super) lifecycle: Lifecycle,
    pub(super) is_importing: bool,
    /// Generations can be skipped, so all that is known of a removal is that
    /// it came after this.
    pub(super) last_wanted: Option<Generation>,
    /// Its release under `None`, and its withdrawals. One that is over has none
    /// once its id, pool or hardware has been managed again (invariant 9).
    pub(super) drains: BTreeMap<Option<DatasetName>, Drain>,
    /// What the log last said.
    pub(super) was_stuck: bool,
}

impl Adoption {
    pub(super) fn spec(&self) -> &DiskSpec {
        &self.disk.spec
    }

    pub(super) fn release(&self) -> Option<&Drain> {
        self.drains.get(&None)
    }

    /// The withdrawals of `outer` and of the datasets nested in it.
    pub(super) fn withdrawals_within(
        &self,
        outer: &DatasetName,
    ) -> Vec<Target> {
        let later = self.drains.range(Some(outer.clone())..);
        later
            .filter_map(|(name, drain)| Some((name.as_ref()?, drain)))
            .take_while(|(name, _)| name.as_str().starts_with(outer.as_str()))
            .filter(|(name, _)| name.is_within(outer))
            .map(|(_, drain)| drain.target.clone())
            .collect()
    }

    /// Nothing can hold it again.
    pub(super) fn is_over(&self) -> bool {
        self.is_relinquished() || self.is_exported()
    }

    pub(super) fn is_relinquished(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Relinquished(..))
    }

    pub(super) fn is_exported(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Exported(..))
    }

    pub(super) fn is_removed(&self) -> bool {
        self.lifecycle.departure().is_some_and(|departure| departure.removed)
    }

    /// Removed, and neither exported nor back in use.
    pub(super) fn awaits_export(&self) -> bool {
        self.is_removed() && !self.is_exported() && self.release().is_some()
    }

    /// Managed, or on its way to be.
    pub(super) fn is_in_use(&self) -> bool {
        let is_leaving = matches!(self.lifecycle, Lifecycle::Releasing(_));
        self.is_importing || !(is_leaving || self.is_over())
    }

    /// Whether a proof would be wrong if its id, pool or hardware were used.
    pub(super) fn has_proofs(&self) -> bool {
        let drains = self.drains.iter().filter(|(_, drain)| drain.proofs > 0);
        drains.take(1).any(|(dataset, _)| dataset.is_none() || self.is_over())
    }

    /// The datasets that a call of `destroy_dataset` is at work on.
    pub(super) fn destroying(&self) -> impl Iterator<Item = &DatasetName> {
        let drains = self.drains.iter().filter(|(_, d)| d.destroyers > 0);
        drains.flat_map(|(dataset, _)| dataset)
    }

    /// The drains that have yet to pass an audit, and still matter.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Drain> {
        let drains = (!self.is_over()).then(|| self.drains.values());
        drains.into_iter().flatten().filter(|drain| !drain.has_passed())
    }
}
