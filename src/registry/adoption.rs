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
    /// The last generation known to want the disk. The sled may never see some
    /// generations, so all that it knows of a removal is that it came after
    /// this one.
    pub(super) last_wanted: Option<Generation>,
    /// The drain of the whole disk under `None`, and that of each withdrawn
    /// dataset under its name. An adoption that is over loses them all once its
    /// id, pool or hardware is managed again, so that its old handles give no
    /// more proofs (invariant 9).
    pub(super) drains: BTreeMap<Option<DatasetName>, Drain>,
    /// Whether the log last said that the disk was stuck.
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

    /// Whether the disk has been let go. Nothing can hold this adoption again.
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

    /// Whether the disk was removed, and is neither exported nor back in use.
    pub(super) fn awaits_export(&self) -> bool {
        self.is_removed() && !self.is_exported() && self.release().is_some()
    }

    /// Whether the disk is managed, or is on its way to being managed.
    pub(super) fn is_in_use(&self) -> bool {
        let is_leaving = matches!(self.lifecycle, Lifecycle::Releasing(_));
        self.is_importing || !(is_leaving || self.is_over())
    }

    /// Whether someone holds a proof that using this id, pool or hardware would
    /// make false. A dataset's proof counts only once the adoption is over,
    /// since until then the gate keeps the dataset withdrawn.
    pub(super) fn has_proofs(&self) -> bool {
        self.release().is_some_and(|drain| drain.proofs > 0)
            || (self.is_over() && self.destroying().next().is_some())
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
