//! What an entry is, as its directory sees it.

use rustix::fs::Mode;
use rustix::io::Errno;

pub(super) use crate::mounts::stat::{FileId, Stat};
use crate::names::{ErrorKind, Fault, FileType};

impl Stat {
    pub(super) fn permissions(&self) -> Mode {
        Mode::from_raw_mode((self.metadata.mode & 0o777) as _)
    }

    pub(super) fn file_type(&self) -> FileType {
        self.metadata.file_type
    }

    pub(super) fn seen_from(mut self, dir: &Self) -> Self {
        if !self.shares_mount(dir) {
            self.metadata.file_type = FileType::MountPoint;
        }
        self
    }

    pub(super) fn require_file(self) -> Result<Self, Fault> {
        Err(match self.file_type() {
            FileType::File => return Ok(self),
            FileType::Directory => Errno::ISDIR.into(),
            FileType::Symlink => ErrorKind::Symlink.into(),
            FileType::MountPoint => ErrorKind::MountPoint.into(),
            FileType::Fifo => ErrorKind::Fifo.into(),
            FileType::Socket => ErrorKind::Socket.into(),
            FileType::Device => ErrorKind::Device.into(),
        })
    }

    pub(super) fn require_same_mount(self) -> Result<Self, Fault> {
        match self.file_type() {
            FileType::MountPoint => Err(ErrorKind::MountPoint.into()),
            _ => Ok(self),
        }
    }
}
