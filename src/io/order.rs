//! Which earlier jobs a job must wait for.
//!
//! Dropping a future does not stop its job. Without an order, a cancelled write
//! could land on top of a later one (invariant 7).

use crate::names::Location;

#[derive(Clone)]
pub(crate) enum Order {
    /// Work on a file that is already open.
    Any,
    Reads(Location),
    Changes(Location),
    Renames(Location, Location),
    /// After every job accepted before it.
    Last,
}

impl Order {
    pub(super) fn changed(&self) -> impl Iterator<Item = &Location> {
        let changed = match self {
            Self::Changes(path) => [Some(path), None],
            Self::Renames(from, to) => [Some(from), Some(to)],
            Self::Any | Self::Reads(_) | Self::Last => [None, None],
        };
        changed.into_iter().flatten()
    }

    pub(super) fn follows(&self, earlier: &Self) -> bool {
        match self {
            Self::Last => true,
            // A listing does not wait for changes below it, which may be long.
            Self::Reads(path) => earlier.changed().any(|e| path.is_within(e)),
            _ => self.changed().any(|path| {
                earlier
                    .changed()
                    .any(|e| path.is_within(e) || e.is_within(path))
            }),
        }
    }
}
