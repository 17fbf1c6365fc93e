//! An operation that has been admitted, and the way to its directory.

use std::sync::Arc;

use rustix::fs::Mode;

use super::dir::permission_bits;
use crate::count::{HolderId, WorkGuard};
use crate::io::{Disk, Job, Order, Runner};
use crate::mounts::Dir;
use crate::mounts::stat::Stat;
use crate::names::{Error, ErrorKind, Fault, Location, Result};

/// An admitted operation at one location. It keeps the disk held until it is
/// dropped.
///
/// The operation only borrows this, so whatever it opens is closed, or has a
/// guard of its own, before this guard goes.
pub(crate) struct Access {
    pub(crate) disk: Arc<Disk>,
    pub(crate) location: Location,
    pub(in crate::io) guard: WorkGuard,
    pub(in crate::io) action: &'static str,
    /// The mode that the caller chose for whatever this creates.
    pub(super) mode: Option<Mode>,
}

impl Access {
    pub(crate) fn new(
        disk: &Arc<Disk>,
        lease: HolderId,
        action: &'static str,
        location: Location,
        mode: Option<u32>,
    ) -> Result<Self> {
        let guard =
            WorkGuard::for_operation(&disk.gate, lease, action, &location)
                .map_err(|kind| kind.error_at(action, &location))?;
        let (disk, mode) = (disk.clone(), mode.map(permission_bits));
        Ok(Self { disk, location, guard, action, mode })
    }

    pub(crate) fn start<T: Send + 'static>(
        self,
        runner: Runner,
        order: Order,
        work: impl FnOnce(&Self) -> Result<T, Fault> + Send + 'static,
    ) -> Job<T> {
        Job::start(&self.disk.scheduler.clone(), runner, order, move || {
            self.run(work)
        })
    }

    /// Like `start` on this thread, so that `work` can borrow from the caller.
    pub(crate) fn run_here<T>(
        self,
        order: Order,
        work: impl FnOnce(&Self) -> Result<T, Fault>,
    ) -> Result<T> {
        self.disk.scheduler.block_until_clear(|| order);
        self.run(work).map_err(Error::received)
    }

    /// Runs `work`, and names this action and location in its error.
    pub(in crate::io) fn run<T>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Fault>,
    ) -> Result<T> {
        work(self).map_err(|fault| fault.error_at(self.action, &self.location))
    }

    /// A directory of the dataset. It is opened afresh each time, so that an
    /// idle dataset can be unmounted (invariant 4).
    pub(super) fn walk(&self, to: &Location) -> Result<Dir, Fault> {
        let mounts = &self.disk.mounts;
        if to.file_name().is_none() {
            return mounts.open(to);
        } else if let Some((dir, _)) = mounts.reopen(to) {
            return Ok(dir);
        }
        let mut names = to.relative_path().split('/');
        let dir =
            names.try_fold(mounts.open(to)?, |dir, name| dir.enter(name))?;
        mounts.add_shortcut(to, &mounts.real_path(to), &dir);
        Ok(dir)
    }

    /// The location's directory and its name there. The root is `.` in itself.
    pub(super) fn parent(&self) -> Result<(Dir, &str), Fault> {
        let path = &self.location;
        let dir = self.walk(path.parent().as_ref().unwrap_or(path))?;
        Ok((dir, path.file_name().unwrap_or(".")))
    }

    /// Describes the location itself, without following it.
    pub(in crate::io) fn stat(&self) -> Result<Stat, Fault> {
        self.parent().and_then(|(dir, name)| dir.stat(name))
    }

    /// Like `parent`, and refuses the dataset's root, which cannot be
    /// renamed, replaced or removed.
    pub(super) fn parent_of_entry(&self) -> Result<(Dir, &str), Fault> {
        self.location.file_name().ok_or(ErrorKind::DatasetRoot)?;
        self.parent()
    }

    /// The location itself, as a directory that can be listed or synced.
    pub(super) fn readable_dir(&self) -> Result<Dir, Fault> {
        let (parent, name) = self.parent()?;
        parent.enter_to_read(name)
    }

    /// Fails after a fence, so that a long operation stops.
    pub(in crate::io) fn check_fence(&self) -> Result<(), Fault> {
        Ok(self.guard.check()?)
    }
}
