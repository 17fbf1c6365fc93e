//! Hand-written calls with the library's checks on paths, and none of its counting.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use camino::Utf8Path;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

pub struct Dir(OwnedFd, Stat);

impl Dir {
    /// Opens `path` within `dataset`, refusing symlinks and other mounts.
    pub fn open(dataset: &Utf8Path, path: &str) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | NO_FOLLOW;
        let mut fd = fs::openat(CWD, dataset.as_str(), flags, Mode::empty())?;
        let root = fs::fstat(&fd)?;
        for name in path.split_terminator('/') {
            fd = fs::openat(fd, name, flags, Mode::empty())?;
            if fs::fstat(&fd)?.st_dev != root.st_dev {
                return Err(Errno::XDEV.into());
            }
        }
        Ok(Self(fd, root))
    }

    pub fn stat(&self, name: impl rustix::path::Arg) -> io::Result<Stat> {
        Ok(fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn total_size(&self) -> io::Result<i64> {
        let entries = fs::Dir::read_from(&self.0)?;
        entries.map(|entry| Ok(self.stat(entry?.file_name())?.st_size)).sum()
    }

    /// Opens a regular file on this mount, and gives its size.
    pub fn file(&self, name: &str, flags: OFlags) -> io::Result<(File, usize)> {
        let is_wrong = |stat: &Stat| {
            stat.st_dev != self.1.st_dev
                || !FileType::from_raw_mode(stat.st_mode).is_file()
        };
        if self.stat(name).is_ok_and(|stat| is_wrong(&stat)) {
            return Err(Errno::INVAL.into());
        }
        let flags = flags | NO_FOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = fs::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?;
        match fs::fstat(&fd)? {
            stat if is_wrong(&stat) => Err(Errno::INVAL.into()),
            stat => Ok((fd.into(), stat.st_size as usize)),
        }
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let (file, len) = self.file(name, OFlags::RDONLY)?;
        let mut bytes = Vec::with_capacity(len + 1);
        while rustix::io::read(
            &file,
            rustix::buffer::spare_capacity(&mut bytes),
        )? > 0
        {}
        Ok(bytes)
    }
}
