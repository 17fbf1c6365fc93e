//! Matching what one process uses against the targets.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::FileType;

use super::targets::{Target, Targets};
use super::workers::Progress;
use crate::count::ProcessUse;

/// One look at one process.
pub(super) struct Inspection<'a> {
    pub(super) targets: &'a Targets,
    pub(super) progress: &'a Progress,
    pub(super) found: BTreeSet<(Target, ProcessUse)>,
}

/// What `stat` says that a file is, and is on.
#[derive(Clone, Copy)]
pub(super) struct Devices {
    pub(super) kind: FileType,
    pub(super) st_dev: u64,
    pub(super) st_rdev: u64,
}

impl Inspection<'_> {
    pub(super) fn saw(&mut self, how: ProcessUse, target: Target) {
        self.progress.step();
        if self.targets.contains(&target) {
            self.found.insert((target, how));
        }
    }

    pub(super) fn saw_devices(&mut self, how: ProcessUse, file: Devices) {
        self.saw(how, Target::Filesystem(file.st_dev));
        if let Some(device) = Target::device(file.kind, file.st_rdev) {
            self.saw(how, device);
        }
    }

    pub(super) fn saw_path(&mut self, how: ProcessUse, path: &[u8]) {
        // Linux marks an unlinked file so.
        let unmarked = path.strip_suffix(b" (deleted)");
        for path in unmarked.into_iter().chain([path]) {
            for directory in Path::new(OsStr::from_bytes(path)).ancestors() {
                self.saw(how, Target::Directory(directory.to_owned()));
            }
        }
    }
}
