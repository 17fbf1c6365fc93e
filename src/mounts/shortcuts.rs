//! Returning to a directory without checking the way to it again.
//!
//! Finding a dataset's root takes a read of the mount table, and walking down
//! from it takes three system calls for each directory. So each directory that is
//! reached is remembered, with no descriptor kept (invariant 4). The next
//! operation opens the whole path at once, and uses the result only if it passes
//! no symlink and is the very same directory on the same mount. Anything else,
//! such as a rename or a remount, is left for the full check to judge.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use camino::Utf8Path;
use rustix::fs::{self, Mode};

use super::stat::{FileId, SEARCH, Stat};
use super::{Boundaries, Dir, Mounts};
use crate::names::Location;

/// Past this many, all are forgotten, so that those of directories and datasets
/// that have gone do not pile up.
const MAX_SHORTCUTS: usize = 16 * 1024;

#[derive(Clone)]
pub(super) struct Shortcut {
    path: Arc<Utf8Path>,
    identity: (FileId, u64),
    boundaries: Boundaries,
}

impl Mounts {
    /// Opens a directory that is remembered, and also gives its path. Blocks.
    pub(crate) fn reopen(&self, at: &Location) -> Option<(Dir, Arc<Utf8Path>)> {
        let known = self.shortcuts.read().unwrap().get(at)?.clone();
        let fd = match at.file_name() {
            Some(_) => open_without_symlinks(&known.path)?,
            // The way to a dataset's root is the owner's, and may have symlinks.
            None => {
                fs::open(known.path.as_str(), SEARCH, Mode::empty()).ok()?
            }
        };
        let (stat, boundaries) = (Stat::of(&fd).ok()?, self.boundaries());
        // A simulated mount on the way down changes no directory's identity.
        let tables = known.boundaries.as_ref().zip(boundaries.as_ref());
        let is_unchanged = (stat.id, stat.mount_id) == known.identity
            && tables.is_none_or(|(then, now)| Arc::ptr_eq(then, now));
        is_unchanged.then_some((Dir { fd, stat, boundaries }, known.path))
    }

    pub(crate) fn add_shortcut(
        &self,
        at: &Location,
        path: &Utf8Path,
        dir: &Dir,
    ) {
        let shortcut = Shortcut {
            path: path.into(),
            identity: (dir.stat.id, dir.stat.mount_id),
            boundaries: dir.boundaries.clone(),
        };
        let mut known = self.shortcuts.write().unwrap();
        if known.len() >= MAX_SHORTCUTS {
            known.clear();
        }
        known.insert(at.clone(), shortcut);
    }
}

#[cfg(all(target_os = "linux", not(disk_lease_portable)))]
fn open_without_symlinks(path: &Utf8Path) -> Option<OwnedFd> {
    let plainly = fs::ResolveFlags::NO_SYMLINKS;
    fs::openat2(fs::CWD, path.as_str(), SEARCH, Mode::empty(), plainly).ok()
}

/// On illumos the check for symlinks is one system call, `resolvepath`. A link
/// that is swapped in after the check does no harm, because the caller accepts
/// the directory only if it is the one that it remembered.
#[cfg(any(not(target_os = "linux"), disk_lease_portable))]
fn open_without_symlinks(path: &Utf8Path) -> Option<OwnedFd> {
    (path.canonicalize_utf8().ok()? == path).then_some(())?;
    fs::open(path.as_str(), SEARCH, Mode::empty()).ok()
}
