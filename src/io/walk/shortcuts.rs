//! Returning to a directory without walking to it again.
//!
//! A walk costs three system calls for each directory. So once one has
//! succeeded, its end is remembered, with no descriptor kept (invariant 4). The
//! next operation opens the whole path at once, and uses the result only if it
//! passes no symlink and is the very same directory on the same mount. Anything
//! else, such as a rename or a remount, is left for a walk to judge.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, RwLock};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{self, Mode};

use crate::mounts::stat::{FileId, SEARCH, Stat};
use crate::mounts::{Boundaries, Dir, Mounts};
use crate::names::Location;

/// The cache is emptied when it reaches this size.
const MAX_SHORTCUTS: usize = 1024;

#[derive(Default)]
pub(in crate::io) struct Shortcuts(RwLock<HashMap<Location, Arc<Shortcut>>>);

struct Shortcut {
    path: Utf8PathBuf,
    identity: (FileId, u64),
    boundaries: Boundaries,
}

impl Shortcuts {
    pub(super) fn follow(&self, mounts: &Mounts, to: &Location) -> Option<Dir> {
        let known = self.0.read().unwrap().get(to)?.clone();
        let fd = open_without_symlinks(&known.path)?;
        let (stat, boundaries) = (Stat::of(&fd).ok()?, mounts.boundaries());
        let address = |set: &Boundaries| set.as_ref().map(Arc::as_ptr);
        let is_unchanged = (stat.id, stat.mount_id) == known.identity
            && address(&boundaries) == address(&known.boundaries);
        is_unchanged.then_some(Dir { fd, stat, boundaries })
    }

    pub(super) fn remember(&self, mounts: &Mounts, at: Location, dir: &Dir) {
        let shortcut = Arc::new(Shortcut {
            path: mounts.real_path(&at),
            identity: (dir.stat.id, dir.stat.mount_id),
            boundaries: dir.boundaries.clone(),
        });
        let mut known = self.0.write().unwrap();
        if known.len() == MAX_SHORTCUTS {
            known.clear();
        }
        known.insert(at, shortcut);
    }

    pub(in crate::io) fn clear(&self) {
        *self.0.write().unwrap() = HashMap::new();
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
