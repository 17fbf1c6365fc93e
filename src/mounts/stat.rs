//! A file's metadata, and the numbers that identify the file and its mount.
//!
//! Linux has `statx`, which also gives a mount id. Other systems use POSIX's
//! `stat`, and so does Linux with `--cfg disk_lease_portable`.

use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, OFlags, RawMode};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::names::{FileType, Metadata};

#[cfg(target_os = "linux")]
const SEARCH_ONLY: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const SEARCH_ONLY: OFlags = OFlags::from_bits_retain(libc::O_SEARCH as _);

/// Flags that open a directory only to look up names in it, which needs no
/// permission to read it. They refuse a symlink to a directory.
pub(crate) const SEARCH: OFlags = SEARCH_ONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId {
    pub(crate) device: u64,
    pub(crate) inode: u64,
    /// The time of creation. Only Linux has it, and needs it, because it soon
    /// reuses device and inode numbers.
    birth: (i64, u32),
}

#[derive(Clone, Copy)]
pub(crate) struct Stat {
    pub(crate) metadata: Metadata,
    pub(crate) id: FileId,
    /// On Linux this tells a bind mount from its source, which has the same
    /// device. Elsewhere it is zero.
    pub(crate) mount_id: u64,
}

#[cfg(all(target_os = "linux", not(disk_lease_portable)))]
impl Stat {
    pub(crate) fn of(file: impl AsFd) -> Result<Self, Errno> {
        Self::at(file, c"")
    }

    pub(crate) fn at(dir: impl AsFd, name: impl Arg) -> Result<Self, Errno> {
        use fs::StatxFlags as Want;
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        // Since Linux 6.8 this gives a mount id that is never reused.
        const STATX_MNT_ID_UNIQUE: u32 = 0x4000;
        let unique = Want::from_bits_retain(STATX_MNT_ID_UNIQUE);
        let wanted = Want::BASIC_STATS | Want::MNT_ID | unique | Want::BTIME;
        let stat = fs::statx(dir, name, flags, wanted)?;
        let device = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        let times = [stat.stx_atime, stat.stx_mtime, stat.stx_ctime];
        let times = times.map(|time| (time.tv_sec, time.tv_nsec));
        let birth = (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec);
        let (mode, owner) = (stat.stx_mode, (stat.stx_uid, stat.stx_gid));
        Ok(Self {
            metadata: metadata(mode.into(), stat.stx_size, owner, times),
            id: FileId { device, inode: stat.stx_ino, birth },
            mount_id: stat.stx_mnt_id,
        })
    }
}

#[cfg(any(not(target_os = "linux"), disk_lease_portable))]
impl Stat {
    pub(crate) fn of(file: impl AsFd) -> Result<Self, Errno> {
        fs::fstat(file).map(Self::from_posix)
    }

    pub(crate) fn at(dir: impl AsFd, name: impl Arg) -> Result<Self, Errno> {
        fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).map(Self::from_posix)
    }

    fn from_posix(stat: fs::Stat) -> Self {
        let times = [
            (stat.st_atime as _, stat.st_atime_nsec as _),
            (stat.st_mtime as _, stat.st_mtime_nsec as _),
            (stat.st_ctime as _, stat.st_ctime_nsec as _),
        ];
        let owner = (stat.st_uid, stat.st_gid);
        Self {
            metadata: metadata(stat.st_mode, stat.st_size as _, owner, times),
            id: FileId {
                device: stat.st_dev as _,
                inode: stat.st_ino as _,
                birth: (0, 0),
            },
            mount_id: 0,
        }
    }
}

impl Stat {
    pub(crate) fn shares_mount(&self, other: &Self) -> bool {
        (self.id.device, self.mount_id) == (other.id.device, other.mount_id)
    }
}

/// The id by which the mount table lists a file's mount, if it has one.
pub(super) fn listed_mount_id(file: impl AsFd) -> Option<u64> {
    cfg_select! {
        all(target_os = "linux", not(disk_lease_portable)) => {
            let wanted = fs::StatxFlags::MNT_ID;
            let stat = fs::statx(file, c"", AtFlags::EMPTY_PATH, wanted).ok()?;
            (stat.stx_mask & wanted.bits() != 0).then_some(stat.stx_mnt_id)
        }
        _ => {
            _ = file;
            None
        }
    }
}

fn metadata(
    mode: RawMode,
    len: u64,
    (uid, gid): (u32, u32),
    times: [(i64, u32); 3],
) -> Metadata {
    let file_type = match fs::FileType::from_raw_mode(mode) {
        fs::FileType::RegularFile => FileType::File,
        fs::FileType::Directory => FileType::Directory,
        fs::FileType::Symlink => FileType::Symlink,
        fs::FileType::Fifo => FileType::Fifo,
        fs::FileType::Socket => FileType::Socket,
        _ => FileType::Device,
    };
    let [accessed, modified, changed] = times.map(|(seconds, nanoseconds)| {
        let offset = Duration::from_secs(seconds.unsigned_abs());
        let whole = match seconds {
            0.. => SystemTime::UNIX_EPOCH + offset,
            _ => SystemTime::UNIX_EPOCH - offset,
        };
        whole + Duration::from_nanos(nanoseconds.into())
    });
    #[allow(clippy::useless_conversion, reason = "it has 16 bits on macOS")]
    let mode = u32::from(mode & 0o7777);
    Metadata { file_type, len, mode, uid, gid, accessed, modified, changed }
}
