//! One step of a walk that follows no symlink and crosses no mount
//! (invariant 5).

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::Arg;

use super::Access;
use super::stat::Stat;
use crate::names::{ErrorKind, Fault};

const NAMES_PER_FENCE_CHECK: usize = 64;
const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

pub(super) struct Dir {
    pub(super) fd: OwnedFd,
    pub(super) stat: Stat,
}

impl Dir {
    /// Opens a directory on any mount.
    pub(super) fn open(
        parent: impl AsFd,
        name: impl Arg + Copy,
    ) -> Result<Self, Fault> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | NO_FOLLOW;
        let fd = fs::openat(&parent, name, flags, Mode::empty())
            .map_err(|errno| explain(&parent, name, errno))?;
        Ok(Self { stat: Stat::of(&fd)?, fd })
    }

    /// Opens a directory on this one's mount.
    pub(super) fn enter(&self, name: impl Arg + Copy) -> Result<Self, Fault> {
        let child = Self::open(&self.fd, name)?;
        child.stat.seen_from(&self.stat).require_same_mount()?;
        Ok(child)
    }

    pub(super) fn stat(&self, name: impl Arg) -> Result<Stat, Fault> {
        Ok(Stat::at(&self.fd, name)?.seen_from(&self.stat))
    }

    /// Opens a regular file on this directory's mount. `flags` must not
    /// truncate, since what was opened is known only afterwards.
    pub(super) fn open_file(
        &self,
        name: &str,
        flags: OFlags,
        permissions: Mode,
    ) -> Result<(File, Stat), Fault> {
        // Merely opening a FIFO or a device has effects, so look first.
        if !flags.contains(OFlags::EXCL) {
            if_exists(self.stat(name).and_then(Stat::require_file))?;
        }
        // One swapped in since then must neither block nor become our terminal.
        let flags = flags | NO_FOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = fs::openat(&self.fd, name, flags, permissions)
            .map_err(|errno| explain(&self.fd, name, errno))?;
        let stat = Stat::of(&fd)?.seen_from(&self.stat).require_file()?;
        Ok((fd.into(), stat))
    }

    /// Calls `visit` with each name but `.` and `..`, until `access` is fenced.
    pub(super) fn for_each_name(
        &self,
        access: &Access,
        mut visit: impl FnMut(&std::ffi::CStr) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for (index, entry) in fs::Dir::read_from(&self.fd)?.enumerate() {
            if index % NAMES_PER_FENCE_CHECK == 0 {
                access.ticket.check()?;
            }
            let entry = entry?;
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
                visit(entry.file_name())?;
            }
        }
        Ok(())
    }
}

/// Systems differ in the error that they give for a symlink not followed.
fn explain(dir: impl AsFd, name: impl Arg, errno: Errno) -> Fault {
    let is_symlink = matches!(errno, Errno::LOOP | Errno::NOTDIR)
        && Stat::at(dir, name).is_ok_and(|stat| stat.metadata.is_symlink());
    if is_symlink { ErrorKind::Symlink.into() } else { errno.into() }
}

pub(super) fn if_exists<T>(
    result: Result<T, impl Into<Fault>>,
) -> Result<Option<T>, Fault> {
    match result.map_err(Into::into) {
        Err(fault) if fault.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
