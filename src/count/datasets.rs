//! Which datasets of one disk take new work.

use std::collections::{BTreeMap, BTreeSet};

use crate::names::{DatasetName, ErrorKind, Location};

#[derive(Default)]
pub(super) struct Datasets {
    offered: BTreeSet<DatasetName>,
    /// With the number of claims, files and operations still within each.
    withdrawn: BTreeMap<DatasetName, usize>,
}

impl Datasets {
    pub(super) fn offered(&self) -> &BTreeSet<DatasetName> {
        &self.offered
    }

    /// The name that work at `location` counts against, if any is withdrawn.
    pub(super) fn affected_by(
        &self,
        location: &Location,
    ) -> Option<DatasetName> {
        (!self.withdrawn.is_empty()).then(|| location.enclosing_dataset())
    }

    pub(super) fn is_withdrawn(&self, name: &DatasetName) -> bool {
        name.lineage().any(|name| self.withdrawn.contains_key(name))
    }

    /// Admits work on `name`, giving the innermost offered name that is or
    /// encloses it.
    pub(super) fn admit<'a>(
        &self,
        name: &'a DatasetName,
    ) -> Result<&'a str, ErrorKind> {
        if self.is_withdrawn(name) {
            return Err(ErrorKind::Withdrawn);
        }
        let offered = name.lineage().find(|name| self.offered.contains(*name));
        offered.ok_or(ErrorKind::NotMounted)
    }

    pub(super) fn forget_withdrawal(&mut self, name: &DatasetName) {
        self.withdrawn.remove(name);
    }

    pub(super) fn offer(&mut self, name: DatasetName) {
        self.forget_withdrawal(&name);
        self.offered.insert(name);
    }

    pub(super) fn withdraw(&mut self, name: &DatasetName, users: usize) {
        self.offered.retain(|offered| !offered.is_within(name));
        self.withdrawn.insert(name.clone(), users);
    }

    pub(super) fn is_drained(&self, name: &DatasetName) -> bool {
        self.withdrawn.get(name) == Some(&0)
    }

    pub(super) fn add_user(&mut self, name: &DatasetName) {
        self.adjust(name, |users| *users += 1);
    }

    /// Returns the fewest users left on any withdrawal that covers `name`.
    pub(super) fn remove_user(&mut self, name: &DatasetName) -> Option<usize> {
        self.adjust(name, |users| *users -= 1)
    }

    fn adjust(
        &mut self,
        name: &DatasetName,
        change: fn(&mut usize),
    ) -> Option<usize> {
        let adjusted = name.lineage().filter_map(|name| {
            let users = self.withdrawn.get_mut(name)?;
            change(users);
            Some(*users)
        });
        adjusted.min()
    }
}
