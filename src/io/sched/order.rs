//! Which earlier work a job must wait for.
//!
//! A caller orders the calls that it awaits, by awaiting them. That leaves
//! *background* work, which nobody awaits: an accepted write, the close of a
//! dropped file, and a call whose future was dropped. A job waits for earlier
//! background work that it could observe or disturb, or else a cancelled write
//! could land on top of a later one (invariant 7).

use crate::mounts::stat::FileId;
use crate::names::Location;

/// What a job does at a location.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Reads,
    /// It reads the source of a copy, which must not be destroyed under it.
    CopiesFrom,
    /// It creates or alters something, and destroys no content.
    Changes,
    /// It truncates, overwrites, renames or removes what is there.
    Destroys,
    /// It reads the open file that was opened there.
    ReadsFile(FileId),
    ChangesFile(FileId),
    /// It closes that file, which may free space or remove a staged name.
    Closes,
}

#[derive(Clone, Default)]
pub(crate) struct Order {
    uses: Vec<(Location, Use)>,
    pub(super) waits: Waits,
    /// The address of the job's open file. One file's jobs run in order.
    pub(super) file: Option<usize>,
    /// Nobody awaits the job, even at its start.
    pub(super) is_background: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Waits {
    Never,
    #[default]
    ForConflicts,
    /// Also for the writes and closes in every other dataset.
    ForAllFiles,
    /// For every earlier job, awaited or not.
    ForEverything,
}

impl Order {
    pub(crate) fn new(location: &Location, how: Use) -> Self {
        Self::default().and(location, how)
    }

    /// For giving `paths` to other code, which could tell if any file on the
    /// disk were unwritten or still open.
    pub(crate) fn hands_over(paths: &[Location]) -> Self {
        let order = Self { waits: Waits::ForAllFiles, ..Self::default() };
        paths.iter().fold(order, |order, path| order.and(path, Use::Reads))
    }

    pub(in crate::io) fn after_everything() -> Self {
        Self { waits: Waits::ForEverything, ..Self::default() }
    }

    pub(crate) fn and(mut self, location: &Location, how: Use) -> Self {
        self.uses.push((location.clone(), how));
        self
    }

    pub(in crate::io) fn on_file(self, address: usize) -> Self {
        Self { file: Some(address), ..self }
    }

    pub(in crate::io) fn in_background(self) -> Self {
        Self { is_background: true, ..self }
    }

    /// For one step of a larger operation, which has done its waiting. If that
    /// operation is cancelled, its steps must not wait for the operation itself.
    pub(in crate::io) fn without_waiting(self) -> Self {
        Self { waits: Waits::Never, ..self }
    }

    /// Whether this job must wait for `earlier`, which is background work.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        earlier.uses.iter().any(|earlier| match (earlier.1, self.waits) {
            (Use::ChangesFile(_) | Use::Closes, Waits::ForAllFiles) => true,
            _ => self.uses.iter().any(|later| conflicts(earlier, later)),
        })
    }
}

fn conflicts(earlier: &(Location, Use), later: &(Location, Use)) -> bool {
    use Use::*;
    let (a, b) = (&earlier.0, &later.0);
    let paths_overlap = || a.starts_with(b) || b.starts_with(a);
    // Where datasets are plain directories, a path can lead into a nested one.
    let datasets_overlap = || {
        a.dataset().is_within(b.dataset()) || b.dataset().is_within(a.dataset())
    };
    match (earlier.1, later.1) {
        (Reads | ReadsFile(_), _) | (_, Closes) => false,
        (ChangesFile(one), ReadsFile(other) | ChangesFile(other)) => {
            one == other
        }
        (Closes, ReadsFile(_)) => false,
        // An open file may have been renamed to any path in its dataset.
        (ChangesFile(_) | Closes, _) => datasets_overlap(),
        (CopiesFrom, later) => later == Destroys && paths_overlap(),
        (Changes | Destroys, ReadsFile(_) | ChangesFile(_)) => a == b,
        (Changes | Destroys, _) => paths_overlap(),
    }
}
