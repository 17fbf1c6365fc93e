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
    Copies {
        from: Location,
        to: Location,
    },
    /// After every job accepted before it.
    Last,
}

impl Order {
    pub(super) fn changed(&self) -> impl Iterator<Item = &Location> {
        let changed = match self {
            Self::Changes(path) | Self::Copies { to: path, .. } => {
                [Some(path), None]
            }
            Self::Renames(from, to) => [Some(from), Some(to)],
            Self::Any | Self::Reads(_) | Self::Last => [None, None],
        };
        changed.into_iter().flatten()
    }

    pub(super) fn follows(&self, earlier: &Self) -> bool {
        let read = match self {
            Self::Last => return true,
            Self::Reads(path) | Self::Copies { from: path, .. } => Some(path),
            _ => None,
        };
        earlier.changed().any(|changed| {
            // A listing does not wait for changes below it, which may be long.
            read.is_some_and(|path| path.is_within(changed))
                || self.changed().any(|path| {
                    path.is_within(changed) || changed.is_within(path)
                })
        })
    }
}
