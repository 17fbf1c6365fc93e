//! Which datasets of one disk take new work.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::sync::Arc;

use crate::names::{DatasetName, ErrorKind, Location, ReleaseRequest};

/// One request that the owner made. If it asks twice for the same reason, the two
/// requests are told apart by their addresses.
pub(crate) type Request = Arc<ReleaseRequest>;

#[derive(Default)]
pub(super) struct Datasets {
    /// A dataset stays in this set while a destroy has it withdrawn, so that it
    /// is offered again if the destroy fails.
    offered: BTreeSet<DatasetName>,
    withdrawn: BTreeMap<String, WithdrawnDataset>,
    /// The withdrawals that have lost their last user since the registry last
    /// looked. This spares it from checking every withdrawal at each change.
    pub(super) newly_drained: Vec<DatasetName>,
}

struct WithdrawnDataset {
    name: DatasetName,
    /// The number of holds, files and operations that still use the dataset.
    users: usize,
    /// Absent if its users are not being asked to let go.
    request: Option<Request>,
}

/// A dataset in use, and whether those nested in it are too.
#[derive(Clone)]
pub(crate) struct Cover {
    dataset: DatasetName,
    nested: bool,
}

impl Cover {
    pub(super) fn new(place: &Location, nested: bool) -> Self {
        let dataset = place.innermost_dataset();
        // Nothing is nested in a snapshot, or below a directory whose path
        // could not be a dataset's name.
        let added = &dataset.as_str()[place.dataset().as_str().len()..];
        let could_be_dataset =
            added.trim_start_matches('/') == place.relative_path();
        let nested = nested && could_be_dataset && place.snapshot().is_none();
        Self { dataset, nested }
    }

    /// Whether this delays the withdrawal of `name`.
    pub(super) fn delays(&self, name: &DatasetName) -> bool {
        self.dataset.is_within(name)
            || (self.nested && name.is_within(&self.dataset))
    }
}

impl Datasets {
    pub(super) fn offers(&self, name: &DatasetName) -> bool {
        self.offered.contains(name) && !self.is_withdrawn(name)
    }

    pub(super) fn offered(&self) -> impl Iterator<Item = &DatasetName> {
        self.offered.iter().filter(|name| !self.is_withdrawn(name))
    }

    /// What work at `location` counts against, if anything is withdrawn.
    pub(super) fn affected_by(&self, location: &Location) -> Option<Cover> {
        (!self.withdrawn.is_empty()).then(|| Cover {
            dataset: location.enclosing_dataset(),
            nested: false,
        })
    }

    fn is_withdrawn(&self, name: &DatasetName) -> bool {
        name.lineage().any(|name| self.withdrawn.contains_key(name))
    }

    /// A withdrawn dataset that `cover` would use, if there is one.
    pub(super) fn in_the_way(&self, cover: &Cover) -> Option<&DatasetName> {
        Some(&self.delayed_by(cover).next()?.name)
    }

    /// The withdrawals that `cover` delays.
    fn delayed_by<'a, 'c>(
        &'a self,
        cover: &'c Cover,
    ) -> impl Iterator<Item = &'a WithdrawnDataset> + use<'a, 'c> {
        let enclosing =
            cover.dataset.lineage().filter_map(|n| self.withdrawn.get(n));
        let nested = cover
            .nested
            .then(|| self.withdrawn.range(nested_in(&cover.dataset)));
        enclosing.chain(nested.into_iter().flatten().map(|(_, nested)| nested))
    }

    /// Admits work on `name`, if it is or is nested in an offered dataset.
    pub(super) fn admit(&self, name: &DatasetName) -> Result<(), ErrorKind> {
        if self.is_withdrawn(name) {
            return Err(ErrorKind::Withdrawn);
        }
        let is_offered = name.lineage().any(|name| self.offered.contains(name));
        if is_offered { Ok(()) } else { Err(ErrorKind::NotOffered) }
    }

    pub(super) fn forget_withdrawal(&mut self, name: &DatasetName) {
        self.withdrawn.remove(name.as_str());
    }

    pub(super) fn offer(&mut self, name: DatasetName) {
        self.offered.insert(name);
    }

    pub(super) fn forget_offers(&mut self, outer: &DatasetName) {
        let Range { start, end } = nested_in(outer);
        let range = (Bound::Included(&*start), Bound::Excluded(&*end));
        for name in Vec::from_iter(self.offered.range::<str, _>(range).cloned())
        {
            self.offered.remove(&name);
        }
        self.offered.remove(outer);
    }

    pub(super) fn withdraw(&mut self, name: &DatasetName, users: usize) {
        let withdrawn =
            WithdrawnDataset { name: name.clone(), users, request: None };
        self.withdrawn.insert(name.to_string(), withdrawn);
    }

    pub(super) fn ask(&mut self, name: &DatasetName, request: Request) {
        let withdrawn = self.withdrawn.get_mut(name.as_str());
        withdrawn.expect("it is withdrawn").request = Some(request);
    }

    /// The requests for `name` and for the datasets that enclose it.
    pub(super) fn requests(
        &self,
        name: &DatasetName,
    ) -> impl Iterator<Item = &Request> {
        name.lineage().filter_map(|n| self.withdrawn.get(n)?.request.as_ref())
    }

    /// The requests for the withdrawals that `cover` delays.
    pub(super) fn requests_covered_by(
        &self,
        cover: &Cover,
    ) -> impl Iterator<Item = &Request> {
        self.delayed_by(cover).flat_map(|withdrawn| &withdrawn.request)
    }

    pub(super) fn is_drained(&self, name: &DatasetName) -> bool {
        self.withdrawn.get(name.as_str()).is_some_and(|w| w.users == 0)
    }

    pub(super) fn add_user(&mut self, cover: &Cover) {
        self.for_each_delayed(cover, |withdrawn| withdrawn.users += 1);
    }

    /// Returns the fewest users left on any withdrawal that `cover` delayed.
    pub(super) fn remove_user(&mut self, cover: &Cover) -> Option<usize> {
        let (mut fewest, mut drained) = (None, Vec::new());
        self.for_each_delayed(
            cover,
            |WithdrawnDataset { name, users, .. }| {
                *users -= 1;
                fewest = Some(fewest.unwrap_or(usize::MAX).min(*users));
                drained.extend((*users == 0).then(|| name.clone()));
            },
        );
        self.newly_drained.extend(drained);
        fewest
    }

    /// Visits each withdrawal that `cover` delays.
    fn for_each_delayed(
        &mut self,
        cover: &Cover,
        mut visit: impl FnMut(&mut WithdrawnDataset),
    ) {
        for name in cover.dataset.lineage() {
            self.withdrawn.get_mut(name).map(&mut visit);
        }
        if cover.nested {
            let nested = self.withdrawn.range_mut(nested_in(&cover.dataset));
            nested.for_each(|(_, withdrawn)| visit(withdrawn));
        }
    }
}

/// The names that start with `name/`. `0` is the character after `/`.
fn nested_in(name: &DatasetName) -> Range<String> {
    format!("{name}/")..format!("{name}0")
}
