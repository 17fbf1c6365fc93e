//! Which earlier jobs a job must wait for.
//!
//! Dropping a future does not stop its job. Without an order, a cancelled write
//! could land on top of a later one (invariant 7).

use super::open_file::OpenFile;
use super::staging;
use crate::names::Location;

/// The default waits for nothing.
#[derive(Clone, Default)]
pub(crate) struct Order {
    read: Option<Location>,
    changed: [Option<Location>; 2],
    /// A read otherwise ignores changes below it, which may take long.
    reads_below: bool,
    /// A change brief enough for every read above it to wait for.
    is_brief: bool,
    /// The address of the open file that the job uses.
    file: Option<usize>,
    closes_file: bool,
    is_last: bool,
}

impl Order {
    pub(crate) fn reads(path: Location) -> Self {
        Self { read: Some(path), ..Self::default() }
    }

    pub(crate) fn reads_tree(path: Location) -> Self {
        Self { reads_below: true, ..Self::reads(path) }
    }

    pub(crate) fn changes(path: Location) -> Self {
        Self { changed: [Some(path), None], ..Self::default() }
    }

    /// Creates or removes temporary names, and nothing else, in `dir`.
    pub(crate) fn changes_temporaries(dir: Location) -> Self {
        Self { is_brief: true, ..Self::changes(dir.listed(staging::PREFIX)) }
    }

    pub(crate) fn renames(from: Location, to: Location) -> Self {
        Self { changed: [Some(from), Some(to)], ..Self::default() }
    }

    pub(crate) fn copies(from: Location, to: Location) -> Self {
        Self { read: Some(from), ..Self::changes(to) }
    }

    /// After every job accepted before it.
    pub(super) fn last() -> Self {
        Self { is_last: true, ..Self::default() }
    }

    pub(super) fn using(self, file: &OpenFile) -> Self {
        Self { file: Some(std::ptr::from_ref(file).addr()), ..self }
    }

    pub(super) fn closing(self, file: &OpenFile) -> Self {
        Self { closes_file: true, ..self.using(file) }
    }

    pub(super) fn changed(&self) -> impl Iterator<Item = &Location> {
        self.changed.iter().flatten()
    }

    pub(super) fn follows(&self, earlier: &Self) -> bool {
        let reads_below = self.reads_below || earlier.is_brief;
        let meets = |changed: &Location, path: &Location, below: bool| {
            path.is_within(changed) || (below && changed.is_within(path))
        };
        self.is_last
            || (self.closes_file && self.file == earlier.file)
            || earlier.changed().any(|changed| {
                self.read.iter().any(|path| meets(changed, path, reads_below))
                    || self.changed().any(|path| meets(changed, path, true))
            })
    }
}
