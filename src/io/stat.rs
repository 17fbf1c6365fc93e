//! What the kernel says about one directory entry.

use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, Mode, RawMode};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::names::{ErrorKind, Fault};

/// What a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileType {
    /// A regular file.
    File,
    /// A directory in the same dataset.
    Directory,
    /// A symlink, which is never followed.
    Symlink,
    /// The root of another mount, such as a nested dataset.
    MountPoint,
    /// A named pipe.
    Fifo,
    /// A Unix socket.
    Socket,
    /// A device, or another special file.
    Device,
}

/// Like [`std::fs::Metadata`], for the path itself and never a link's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    file_type: FileType,
    len: u64,
    /// Seconds from the epoch, and nanoseconds after that.
    modified: (i64, u32),
}

#[expect(clippy::len_without_is_empty, reason = "as in std")]
impl Metadata {
    /// What the path is.
    pub fn file_type(&self) -> FileType {
        self.file_type
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.file_type == FileType::File
    }

    /// Whether it is a directory. A mount point is not.
    pub fn is_dir(&self) -> bool {
        self.file_type == FileType::Directory
    }

    /// Whether it is a symlink.
    pub fn is_symlink(&self) -> bool {
        self.file_type == FileType::Symlink
    }

    /// Its size in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// When its content last changed.
    pub fn modified(&self) -> SystemTime {
        let (seconds, nanoseconds) = self.modified;
        let offset = Duration::from_secs(seconds.unsigned_abs());
        let whole = match seconds {
            0.. => SystemTime::UNIX_EPOCH + offset,
            _ => SystemTime::UNIX_EPOCH - offset,
        };
        whole + Duration::from_nanos(nanoseconds.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileId {
    pub(super) device: u64,
    inode: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Stat {
    pub(super) metadata: Metadata,
    pub(super) id: FileId,
    pub(super) permissions: Mode,
    /// Linux only: tells a bind mount from its source, which has its device.
    pub(super) mount_id: u64,
    /// Linux only.
    pub(super) is_mount_root: bool,
}

impl Stat {
    #[cfg(target_os = "linux")]
    pub(super) fn of(file: impl AsFd) -> Result<Self, Errno> {
        Self::at(file, c"")
    }

    #[cfg(target_os = "linux")]
    pub(super) fn at(dir: impl AsFd, name: impl Arg) -> Result<Self, Errno> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let wanted = fs::StatxFlags::BASIC_STATS | fs::StatxFlags::MNT_ID;
        let stat = fs::statx(dir, name, flags, wanted)?;
        let device = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        let id = FileId { device, inode: stat.stx_ino };
        let time = (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec);
        let attributes = stat.stx_attributes;
        Ok(Self {
            mount_id: stat.stx_mnt_id,
            is_mount_root: attributes.contains(fs::StatxAttributes::MOUNT_ROOT),
            ..Self::new(id, stat.stx_mode.into(), stat.stx_size, time)
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn of(file: impl AsFd) -> Result<Self, Errno> {
        fs::fstat(file).map(Self::from_posix)
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn at(dir: impl AsFd, name: impl Arg) -> Result<Self, Errno> {
        fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).map(Self::from_posix)
    }

    #[cfg(not(target_os = "linux"))]
    fn from_posix(stat: fs::Stat) -> Self {
        let id = FileId { device: stat.st_dev as _, inode: stat.st_ino as _ };
        let time = (stat.st_mtime as _, stat.st_mtime_nsec as _);
        Self::new(id, stat.st_mode, stat.st_size as _, time)
    }

    #[inline]
    fn new(id: FileId, mode: RawMode, len: u64, modified: (i64, u32)) -> Self {
        let file_type = match fs::FileType::from_raw_mode(mode) {
            fs::FileType::RegularFile => FileType::File,
            fs::FileType::Directory => FileType::Directory,
            fs::FileType::Symlink => FileType::Symlink,
            fs::FileType::Fifo => FileType::Fifo,
            fs::FileType::Socket => FileType::Socket,
            _ => FileType::Device,
        };
        Self {
            metadata: Metadata { file_type, len, modified },
            id,
            permissions: Mode::from_raw_mode(mode & 0o777),
            mount_id: 0,
            is_mount_root: false,
        }
    }

    pub(super) fn file_type(&self) -> FileType {
        self.metadata.file_type
    }

    pub(super) fn shares_mount(&self, other: &Self) -> bool {
        (self.id.device, self.mount_id) == (other.id.device, other.mount_id)
    }

    /// This entry as its directory sees it.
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
