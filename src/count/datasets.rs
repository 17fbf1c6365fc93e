//! Which datasets of one disk take new work.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::names::{DatasetName, ErrorKind, Location};

#[derive(Default)]
pub(super) struct Datasets {
    /// A withdrawal hides these, and does not remove them.
    offered: BTreeSet<DatasetName>,
    /// With the number of holds, files and operations that still use each.
    withdrawn: BTreeMap<DatasetName, usize>,
}

/// A dataset in use, and whether those nested in it are too.
pub(super) struct Cover {
    dataset: DatasetName,
    nested: bool,
}

impl Cover {
    pub(super) fn new(place: &Location, nested: bool) -> Self {
        let dataset = place.innermost_dataset();
        // Nothing is nested in a snapshot, or below a directory whose path
        // could not be a dataset's name.
        let added = dataset.as_str().len() - place.dataset().as_str().len();
        let names_it = added.saturating_sub(1) == place.relative_path().len();
        let nested = nested && names_it && place.snapshot().is_none();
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

    pub(super) fn is_withdrawn(&self, name: &DatasetName) -> bool {
        name.lineage().any(|name| self.withdrawn.contains_key(name))
    }

    pub(super) fn refuses(&self, cover: &Cover) -> bool {
        self.is_withdrawn(&cover.dataset)
            || (cover.nested && {
                let below = Below::new(&cover.dataset);
                self.withdrawn.range::<str, _>(below.range()).next().is_some()
            })
    }

    /// Admits work on `name`, if it is or is nested in an offered dataset.
    pub(super) fn admit(&self, name: &DatasetName) -> Result<(), ErrorKind> {
        if self.is_withdrawn(name) {
            return Err(ErrorKind::Withdrawn);
        }
        let offered = name.lineage().find(|name| self.offered.contains(*name));
        offered.map(drop).ok_or(ErrorKind::NotMounted)
    }

    pub(super) fn forget_withdrawal(&mut self, name: &DatasetName) {
        self.withdrawn.remove(name);
    }

    pub(super) fn offer(&mut self, name: DatasetName) {
        self.forget_withdrawal(&name);
        self.offered.insert(name);
    }

    pub(super) fn forget_offers(&mut self, outer: &DatasetName) {
        self.offered.retain(|offered| !offered.is_within(outer));
    }

    pub(super) fn withdraw(&mut self, name: &DatasetName, users: usize) {
        self.withdrawn.insert(name.clone(), users);
    }

    pub(super) fn is_drained(&self, name: &DatasetName) -> bool {
        self.withdrawn.get(name) == Some(&0)
    }

    pub(super) fn add_user(&mut self, cover: &Cover) {
        self.adjust(cover, |users| *users += 1);
    }

    /// Returns the fewest users left on any withdrawal that `cover` delayed.
    pub(super) fn remove_user(&mut self, cover: &Cover) -> Option<usize> {
        self.adjust(cover, |users| *users -= 1)
    }

    fn adjust(
        &mut self,
        cover: &Cover,
        change: fn(&mut usize),
    ) -> Option<usize> {
        let apply = |users: &mut usize| {
            change(users);
            *users
        };
        let enclosing = (cover.dataset.lineage())
            .filter_map(|name| self.withdrawn.get_mut(name).map(apply))
            .min();
        let nested = cover.nested.then(|| Below::new(&cover.dataset));
        let nested = nested.and_then(|below| {
            let nested = self.withdrawn.range_mut::<str, _>(below.range());
            nested.map(|(_, users)| apply(users)).min()
        });
        enclosing.into_iter().chain(nested).min()
    }
}

/// The names nested in a dataset, as a range of a sorted map.
struct Below([String; 2]);

impl Below {
    fn new(name: &DatasetName) -> Self {
        // `0` is the character after `/`.
        Self(['/', '0'].map(|next| format!("{name}{next}")))
    }

    fn range(&self) -> (Bound<&str>, Bound<&str>) {
        (Bound::Included(&self.0[0]), Bound::Excluded(&self.0[1]))
    }
}
