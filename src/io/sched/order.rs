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
    /// It writes a copy from another disk. That disk may hang, so only calls that
    /// could not do without it wait for this.
    CopiesTo,
    /// It creates or alters something, and destroys no content.
    Changes,
    /// It truncates, overwrites, renames or removes what is there.
    Destroys,
    /// It reads the open file that was opened there.
    ReadsFile,
    ChangesFile,
    /// It closes that file, which may free space or remove a staged name.
    Closes,
}

#[derive(Clone, Default)]
pub(crate) struct Order {
    uses: Vec<(Location, Use)>,
    pub(super) waits: WaitsFor,
    /// The address of the job's open file, and that file's identity on the disk.
    /// The jobs of one open file run in order.
    pub(super) file: Option<(usize, FileId)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum WaitsFor {
    /// It waits for background work that it could observe or disturb.
    #[default]
    Conflicts,
    /// It also waits for the writes and closes in every other dataset.
    AllFiles,
    /// It waits for every earlier job, awaited or not.
    Everything,
}

impl Order {
    pub(crate) fn new(location: &Location, how: Use) -> Self {
        Self::default().and(location, how)
    }

    /// For giving `paths` to other code, which could tell if any file on the
    /// disk were unwritten or still open.
    pub(crate) fn hands_over(paths: &[Location]) -> Self {
        let order = Self { waits: WaitsFor::AllFiles, ..Self::default() };
        paths.iter().fold(order, |order, path| order.and(path, Use::Reads))
    }

    pub(in crate::io) fn after_everything() -> Self {
        Self { waits: WaitsFor::Everything, ..Self::default() }
    }

    pub(crate) fn and(mut self, location: &Location, how: Use) -> Self {
        self.uses.push((location.clone(), how));
        self
    }

    pub(in crate::io) fn on_file(self, address: usize, id: FileId) -> Self {
        Self { file: Some((address, id)), ..self }
    }

    pub(crate) fn changes_a_path(&self) -> bool {
        self.uses.iter().any(|u| matches!(u.1, Use::Changes | Use::Destroys))
    }

    /// Whether this is the reading half of a copy between disks.
    pub(super) fn only_feeds_a_copy(&self) -> bool {
        matches!(self.uses[..], [(_, Use::CopiesFrom)])
    }

    /// Whether this job must wait for `earlier`, which is background work.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        let id = |order: &Self| order.file.map(|(_, id)| id);
        let is_same_file = id(self) == id(earlier);
        earlier.uses.iter().any(|earlier| match (earlier.1, self.waits) {
            (Use::ChangesFile | Use::Closes, WaitsFor::AllFiles) => true,
            _ => self.uses.iter().any(|u| conflicts(earlier, u, is_same_file)),
        })
    }
}

fn conflicts(
    (a, earlier): &(Location, Use),
    (b, later): &(Location, Use),
    is_same_file: bool,
) -> bool {
    use Use::*;
    let paths_overlap = || a.starts_with(b) || b.starts_with(a);
    // Where datasets are plain directories, a path can lead into a nested one.
    let datasets_overlap = || {
        a.dataset().is_within(b.dataset()) || b.dataset().is_within(a.dataset())
    };
    match (earlier, later) {
        (Reads | ReadsFile, _) | (_, Closes) | (Closes, ReadsFile) => false,
        (ChangesFile, ReadsFile | ChangesFile) => is_same_file,
        // An open file may have been renamed to any path in its dataset.
        (ChangesFile | Closes, _) => datasets_overlap(),
        (CopiesFrom | CopiesTo, Destroys | CopiesTo) => paths_overlap(),
        (CopiesFrom, _) => false,
        (CopiesTo, _) => a == b,
        (Changes | Destroys, ReadsFile | ChangesFile) => a == b,
        (Changes | Destroys, _) => paths_overlap(),
    }
}
