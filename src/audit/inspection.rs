//! The interface between a scan and the code that reads one system's `/proc`.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::targets::{Target, Targets};
use super::workers::Progress;
use crate::count::ProcessUse;

/// How one operating system shows what its processes use.
pub(super) trait System: Send + Sync {
    /// Lists the pids. This must never block.
    fn processes(&self) -> io::Result<Vec<u32>>;
    fn command(&self, pid: u32) -> Option<String>;
    /// Reports a process's descriptors, and its root and working directories.
    fn files(&self, pid: u32, seen: &mut Inspection<'_>) -> io::Result<()>;
    /// Reports the files that a process has mapped. This is a separate step,
    /// taken after `files`, because one stuck page fault is enough to block it.
    fn mappings(&self, pid: u32, seen: &mut Inspection<'_>) -> io::Result<()>;
    /// The directory, relative to `/`, that has a link to each zvol.
    fn zvol_directory(&self) -> &'static str;
    /// Whether every device that this system reports is known to be a zvol. If
    /// so, one that has no link is unexplained, and no scope can pass.
    fn reports_only_zvols(&self) -> bool;
}

/// Collects what a [`System`] reports about one process.
pub(super) struct Inspection<'a> {
    pub(super) targets: &'a Targets,
    pub(super) progress: &'a Progress,
    pub(super) uses: Uses,
}

#[derive(Default)]
pub(super) struct Uses {
    /// The scan's targets that the process uses.
    pub(super) targets: BTreeSet<(Target, ProcessUse)>,
    /// The devices that it uses and that may be zvols.
    pub(super) devices: BTreeSet<(u64, ProcessUse)>,
    /// Whether it has a file that the kernel will not identify. The proof then
    /// lists the process as uninspected.
    pub(super) is_incomplete: bool,
}

impl Inspection<'_> {
    /// Records a use, if it is of something that the scan is looking for.
    pub(super) fn record(&mut self, how: ProcessUse, target: Target) {
        self.progress.step();
        if self.targets.contains(&target) {
            self.uses.targets.insert((target, how));
        }
    }

    /// Records a use of each directory that a path is in.
    pub(super) fn record_path(&mut self, how: ProcessUse, path: &Path) {
        for directory in path.ancestors() {
            self.record(how, Target::Directory(directory.to_owned()));
        }
    }

    pub(super) fn record_device(&mut self, how: ProcessUse, device: u64) {
        self.uses.devices.insert((device, how));
    }
}
