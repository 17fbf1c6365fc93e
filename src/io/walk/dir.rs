//! One step of a walk that follows no symlink and crosses no mount
//! (invariant 5).

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::count::WorkGuard;
use crate::mounts::Dir;
use crate::mounts::stat::{SEARCH, Stat};
use crate::names::{ErrorKind, Fault, FileType};

const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

impl Dir {
    /// Opens a directory on this one's mount, to look up names in it.
    pub(super) fn enter(&self, name: impl Arg + Copy) -> Result<Self, Fault> {
        self.open_dir(name, SEARCH)
    }

    /// Like `enter`, to list or sync the directory as well.
    pub(super) fn enter_to_read(
        &self,
        name: impl Arg + Copy,
    ) -> Result<Self, Fault> {
        self.open_dir(name, OFlags::RDONLY | OFlags::DIRECTORY | NO_FOLLOW)
    }

    pub(super) fn stat(&self, name: impl Arg) -> Result<Stat, Fault> {
        Ok(self.classify(Stat::at(&self.fd, name)?))
    }

    /// Opens a regular file on this directory's mount. `flags` must not
    /// truncate, since what was opened is known only afterwards.
    pub(super) fn open_file(
        &self,
        name: &str,
        flags: OFlags,
        mode: Mode,
    ) -> Result<(File, Stat), Fault> {
        // Something swapped in must neither block nor become our terminal.
        let flags = flags | NO_FOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let (fd, stat) = self.open(name, flags, mode)?;
        Ok((fd.into(), require_file(stat)?))
    }

    pub(super) fn unlink(&self, name: impl Arg) -> Result<(), Errno> {
        fs::unlinkat(&self.fd, name, AtFlags::empty())
    }

    pub(super) fn remove_dir(&self, name: impl Arg) -> Result<(), Errno> {
        fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR).map_err(not_empty)
    }

    /// Calls `visit` with each name but `.` and `..`, until `guard` is fenced.
    /// The directory must have been entered to read, and not yet been read.
    pub(super) fn for_each_name(
        &self,
        guard: &WorkGuard,
        mut visit: impl FnMut(&CStr) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for entry in fs::Dir::new(self.fd.try_clone()?)? {
            guard.check()?;
            let entry = entry?;
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
                visit(entry.file_name())?;
            }
        }
        Ok(())
    }

    fn open_dir(
        &self,
        name: impl Arg + Copy,
        flags: OFlags,
    ) -> Result<Self, Fault> {
        let (fd, stat) = self.open(name, flags, Mode::empty())?;
        let stat = require_same_mount(stat)?;
        Ok(Self { fd, stat, boundaries: self.boundaries.clone() })
    }

    pub(super) fn open(
        &self,
        name: impl Arg + Copy,
        flags: OFlags,
        mode: Mode,
    ) -> Result<(OwnedFd, Stat), Fault> {
        let fd = fs::openat(&self.fd, name, flags, mode).map_err(|errno| {
            // Systems differ in their error for a symlink not followed.
            let is_symlink = matches!(errno, Errno::LOOP | Errno::NOTDIR)
                && self.stat(name).is_ok_and(|s| s.metadata.is_symlink());
            if is_symlink {
                ErrorKind::Symlink.into()
            } else {
                Fault::from(errno)
            }
        })?;
        let stat = self.classify(Stat::of(&fd)?);
        Ok((fd, stat))
    }

    /// Marks an entry of this directory that is really a mount point.
    fn classify(&self, mut entry: Stat) -> Stat {
        let is_boundary = self.boundaries.as_ref().is_some_and(|boundaries| {
            entry.id != self.stat.id && boundaries.contains(&entry.id)
        });
        if is_boundary || !entry.shares_mount(&self.stat) {
            entry.metadata.file_type = FileType::MountPoint;
        }
        entry
    }
}

pub(super) fn require_file(entry: Stat) -> Result<Stat, Fault> {
    Err(match entry.metadata.file_type {
        FileType::File => return Ok(entry),
        FileType::Directory => Errno::ISDIR.into(),
        FileType::Symlink => ErrorKind::Symlink.into(),
        FileType::MountPoint => ErrorKind::MountPoint.into(),
        FileType::Fifo => ErrorKind::Fifo.into(),
        FileType::Socket => ErrorKind::Socket.into(),
        FileType::Device => ErrorKind::Device.into(),
    })
}

pub(super) fn require_same_mount(entry: Stat) -> Result<Stat, Fault> {
    match entry.metadata.file_type {
        FileType::MountPoint => Err(ErrorKind::MountPoint.into()),
        _ => Ok(entry),
    }
}

pub(super) fn if_exists<T>(
    result: Result<T, impl Into<Fault>>,
) -> Result<Option<T>, Fault> {
    match result.map_err(Into::into) {
        Err(fault) if fault.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// illumos says `EEXIST` of a directory that is not empty.
pub(super) fn not_empty(errno: Errno) -> Errno {
    if errno == Errno::EXIST { Errno::NOTEMPTY } else { errno }
}

pub(super) fn permission_bits(mode: u32) -> Mode {
    Mode::from_raw_mode((mode & 0o7777) as _)
}
