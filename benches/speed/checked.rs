//! Hand-written calls with the library's checks on paths, and none of its
//! counting.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use camino::Utf8Path;
use rustix::fs::{
    self, AtFlags, CWD, FileType, Mode, OFlags, Statx, StatxFlags,
};
use rustix::io::Errno;

const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

pub struct Dir(OwnedFd, Statx);

fn stat(dir: &OwnedFd, name: impl rustix::path::Arg) -> io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    Ok(fs::statx(
        dir,
        name,
        flags,
        StatxFlags::BASIC_STATS | StatxFlags::MNT_ID,
    )?)
}

impl Dir {
    /// Opens `path` within `dataset`, refusing symlinks and other mounts.
    pub fn open(dataset: &Utf8Path, path: &str) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | NO_FOLLOW;
        let mut fd = fs::openat(CWD, dataset.as_str(), flags, Mode::empty())?;
        let root = stat(&fd, c"")?;
        for name in path.split_terminator('/') {
            fd = fs::openat(fd, name, flags, Mode::empty())?;
            if stat(&fd, c"")?.stx_mnt_id != root.stx_mnt_id {
                return Err(Errno::XDEV.into());
            }
        }
        Ok(Self(fd, root))
    }

    pub fn stat(&self, name: impl rustix::path::Arg) -> io::Result<Statx> {
        stat(&self.0, name)
    }

    pub fn total_size(&self) -> io::Result<u64> {
        let entries = fs::Dir::read_from(&self.0)?;
        entries.map(|entry| Ok(self.stat(entry?.file_name())?.stx_size)).sum()
    }

    /// Opens a regular file on this mount, and gives its size.
    pub fn file(&self, name: &str, flags: OFlags) -> io::Result<(File, usize)> {
        let is_wrong = |stat: &Statx| {
            stat.stx_mnt_id != self.1.stx_mnt_id
                || !FileType::from_raw_mode(stat.stx_mode.into()).is_file()
        };
        if self.stat(name).is_ok_and(|stat| is_wrong(&stat)) {
            return Err(Errno::INVAL.into());
        }
        let flags = flags | NO_FOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = fs::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?;
        match stat(&fd, c"")? {
            stat if is_wrong(&stat) => Err(Errno::INVAL.into()),
            stat => Ok((fd.into(), stat.stx_size as usize)),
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
