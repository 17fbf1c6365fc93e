//! An admitted operation, and the way from its location to a directory.

use std::sync::Arc;

use rustix::io::Errno;

use super::dir::Dir;
use super::stat::Stat;
use super::{Disk, Job, Order, Runner};
use crate::count::{HolderId, Ticket};
use crate::names::{ErrorKind, Fault, Location, Result};

pub(crate) struct Access {
    pub(super) disk: Arc<Disk>,
    pub(super) location: Location,
    pub(super) ticket: Ticket,
    action: &'static str,
}

impl Access {
    pub(crate) fn admit(
        disk: &Arc<Disk>,
        lease: HolderId,
        action: &'static str,
        location: Location,
    ) -> Result<Self> {
        let (ticket, _) =
            Ticket::for_operation(&disk.gate, lease, action, &location)
                .map_err(|kind| kind.at(action, &location))?;
        Ok(Self { disk: disk.clone(), location, ticket, action })
    }

    /// Runs `work`. It only borrows the ticket, so whatever it opens is closed,
    /// or has its own ticket, before this one goes.
    pub(crate) fn start<T: Send + 'static>(
        self,
        disk: &Disk,
        runner: Runner,
        order: Order,
        work: impl FnOnce(&Self) -> Result<T, Fault> + Send + 'static,
    ) -> Job<T> {
        let changes =
            order.changed().any(|path| path.is_within(&self.location));
        Job::start(disk, runner, order, move || self.finish(changes, work))
    }

    /// Runs a change on this thread, so that it can borrow from the caller.
    pub(crate) fn change_here(
        self,
        work: impl FnOnce(&Self) -> Result<(), Fault>,
    ) -> Result<()> {
        self.disk.io.await_turn(&Order::changes(self.location.clone()));
        self.finish(true, work)
    }

    /// Runs `work` as part of a job that is already ordered for it.
    pub(super) fn finish<T>(
        self,
        changes: bool,
        work: impl FnOnce(&Self) -> Result<T, Fault>,
    ) -> Result<T> {
        let result = match changes && self.location.snapshot().is_some() {
            true => Err(Errno::ROFS.into()),
            false => work(&self),
        };
        result.map_err(|fault| fault.at(self.action, &self.location))
    }

    /// The root of the dataset or snapshot. It is opened afresh each time, so
    /// that an idle dataset can be unmounted (invariant 4).
    pub(super) fn root(&self) -> Result<Dir, Fault> {
        let root = self.disk.mounts.open(&self.location)?;
        Dir::open(&root.fd, ".")
    }

    /// The location itself, as a directory.
    pub(super) fn dir(&self) -> Result<Dir, Fault> {
        self.enter(self.location.relative_path())
    }

    /// The location's directory and its name there. The root is `.` in itself.
    pub(super) fn parent(&self) -> Result<(Dir, &str), Fault> {
        let path = self.location.relative_path();
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        Ok((self.enter(parent)?, if name.is_empty() { "." } else { name }))
    }

    /// Like `parent`, for a change that the root cannot undergo.
    pub(super) fn parent_of_entry(&self) -> Result<(Dir, &str), Fault> {
        self.location.file_name().ok_or(ErrorKind::DatasetRoot)?;
        self.parent()
    }

    fn enter(&self, path: &str) -> Result<Dir, Fault> {
        path.split_terminator('/')
            .try_fold(self.root()?, |d, name| d.enter(name))
    }

    /// Stats a file after writing out the bytes accepted for it (invariant 7).
    pub(super) fn settled(
        &self,
        stat: impl Fn() -> Result<Stat, Fault>,
    ) -> Result<Stat, Fault> {
        self.disk.write_queues.settled(stat)
    }
}
