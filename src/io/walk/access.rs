//! An operation that has been admitted, and the way to its directory.

use std::ops::Deref;
use std::sync::Arc;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::path::Arg;

use super::dir::Dir;
use crate::count::{HolderId, Ticket};
use crate::io::sched::{Key, Turn};
use crate::io::{Disk, Job, Order, Runner};
use crate::mounts::stat::{FileId, Stat};
use crate::names::{Error, ErrorKind, Fault, Location, Result};

/// Leave to do one operation at one location. It is counted until dropped.
pub(crate) struct Permit {
    pub(crate) disk: Arc<Disk>,
    pub(crate) location: Location,
    pub(in crate::io) ticket: Ticket,
    pub(in crate::io) action: &'static str,
    pub(in crate::io) unlinks_before: u64,
    /// The mode that the caller chose for whatever this creates.
    pub(super) mode: Option<Mode>,
}

/// A permit whose turn has come. It only borrows the ticket, so whatever it
/// opens is closed, or has its own ticket, before that one goes.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    permit: &'a Permit,
    turn: &'a Turn<'a>,
}

impl Permit {
    pub(crate) fn new(
        disk: &Arc<Disk>,
        lease: HolderId,
        action: &'static str,
        location: Location,
        mode: Option<u32>,
    ) -> Result<Self> {
        let ticket =
            Ticket::for_operation(&disk.gate, lease, action, &location)
                .map_err(|kind| kind.error_at(action, &location))?;
        let (disk, unlinks_before) = (disk.clone(), disk.turns.unlinks());
        let mode = mode.map(super::dir::permission_bits);
        Ok(Self { disk, location, ticket, action, unlinks_before, mode })
    }

    /// Runs `work`, which is run again if it finds that it must wait.
    pub(crate) fn start<T: Send + 'static>(
        self,
        runner: Runner,
        order: Order,
        work: impl Fn(Access<'_>) -> Result<T, Fault> + Send + 'static,
    ) -> Job<T> {
        let disk = self.disk.clone();
        Job::start(&disk, runner, order, move |turn| self.run(turn, &work))
    }

    /// Like `start` on this thread, so that `work` can borrow from the caller.
    pub(crate) fn run_here<T>(
        self,
        order: Order,
        work: impl Fn(Access<'_>) -> Result<T, Fault>,
    ) -> Result<T> {
        let result = self.disk.turns.run_here(order, |t| self.run(t, &work));
        result.map_err(Error::heard)
    }

    pub(in crate::io) fn run<T>(
        &self,
        turn: &Turn<'_>,
        work: impl FnOnce(Access<'_>) -> Result<T, Fault>,
    ) -> Result<T> {
        let result = work(Access { permit: self, turn });
        result.map_err(|fault| fault.error_at(self.action, &self.location))
    }
}

impl Deref for Access<'_> {
    type Target = Permit;

    fn deref(&self) -> &Permit {
        self.permit
    }
}

impl<'a> Access<'a> {
    /// Runs a part of the operation that is about a second location.
    pub(in crate::io) fn with<T>(
        self,
        other: &Permit,
        work: impl FnOnce(Access<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        other.run(self.turn, work).map_err(Fault::Complete)
    }

    /// A directory of the dataset. It is opened afresh each time, so that an
    /// idle dataset can be unmounted (invariant 4).
    pub(super) fn walk(self, to: &Location) -> Result<Dir, Fault> {
        let Disk { mounts, shortcuts, .. } = &*self.disk;
        if to.file_name().is_none() {
            return Ok(mounts.open(to)?.into());
        } else if let Some(dir) = shortcuts.follow(mounts, to) {
            return Ok(dir);
        }
        let root = Dir::from(mounts.open(to)?);
        let mut names = to.relative_path().split('/');
        let dir = names.try_fold(root, |dir, name| dir.enter(name))?;
        shortcuts.remember(mounts, to.clone(), &dir);
        Ok(dir)
    }

    /// The location's directory and its name there. The root is `.` in itself.
    pub(super) fn parent(self) -> Result<(Dir, &'a str), Fault> {
        let path = &self.permit.location;
        let dir = self.walk(path.parent().as_ref().unwrap_or(path))?;
        Ok((dir, path.file_name().unwrap_or(".")))
    }

    /// Like `parent`, for a change.
    pub(super) fn parent_to_change(self) -> Result<(Dir, &'a str), Fault> {
        self.require_live()?;
        self.parent()
    }

    /// Like `parent`, for a change that the root cannot undergo.
    pub(super) fn parent_of_entry(self) -> Result<(Dir, &'a str), Fault> {
        self.require_live()?;
        self.location.file_name().ok_or(ErrorKind::DatasetRoot)?;
        self.parent()
    }

    /// The location itself, as a directory that can be listed or synced.
    pub(super) fn readable_dir(self) -> Result<Dir, Fault> {
        let (parent, name) = self.parent()?;
        parent.enter_to_read(name)
    }

    pub(super) fn require_live(self) -> Result<(), Fault> {
        match self.location.snapshot() {
            Some(_) => Err(Errno::ROFS.into()),
            None => Ok(()),
        }
    }

    /// An entry as it is once the bytes accepted for it are written
    /// (invariant 7). A job's order covers those accepted under its own path,
    /// and this finds the rest: the file may since have been renamed.
    pub(super) fn settled_stat(
        self,
        dir: &Dir,
        name: impl Arg + Copy,
    ) -> Result<Stat, Fault> {
        if self.turn.follows_files {
            self.settle(Key::File(dir.stat(name)?.id))?;
        }
        dir.stat(name)
    }

    /// Fails if earlier jobs mark `key`. Nobody sees that failure, since the
    /// operation is run again after them.
    pub(super) fn settle(self, key: Key) -> Result<(), Fault> {
        match self.turn.follows_files && self.turn.defers_for(key) {
            true => Err(Errno::AGAIN.into()),
            false => Ok(()),
        }
    }

    /// Says which file the operation writes, so that other open files need no
    /// longer wait in case it is theirs.
    pub(super) fn writes_only(self, file: FileId) {
        self.turn.narrow(Key::File(file));
    }

    /// Fails if a long operation should stop, for a fence or to be run again.
    pub(in crate::io) fn proceed(self) -> Result<(), Fault> {
        match self.turn.is_deferred() {
            true => Err(Errno::AGAIN.into()),
            false => Ok(self.ticket.check()?),
        }
    }
}
