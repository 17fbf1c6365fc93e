//! The operations on a name in a directory, under std's names.

use rustix::fs::{self, Mode};
use rustix::io::Errno;

use super::Access;
use super::dir::{if_exists, not_empty, permission_bits, require_same_mount};
use crate::mounts::Dir;
use crate::mounts::stat::Stat;
use crate::names::{ErrorKind, Fault, Metadata};

/// Before the umask, as in std.
const DIR_MODE: Mode = Mode::from_raw_mode(0o777);

pub(crate) fn metadata(at: &Access) -> Result<Metadata, Fault> {
    Ok(at.stat()?.metadata)
}

pub(crate) fn try_exists(at: &Access) -> Result<bool, Fault> {
    Ok(if_exists(at.stat())?.is_some())
}

pub(crate) fn create_dir(at: &Access) -> Result<(), Fault> {
    let (dir, name) = at.parent()?;
    Ok(fs::mkdirat(&dir.fd, name, at.mode.unwrap_or(DIR_MODE))?)
}

pub(crate) fn create_dir_all(at: &Access) -> Result<(), Fault> {
    let mut names =
        at.location.relative_path().split_terminator('/').peekable();
    let mut dir = at.walk(&at.location.dataset_root())?;
    while let Some(name) = names.next() {
        let found = if_exists(dir.stat(name))?.map(|stat| stat.metadata);
        if found.is_none() {
            let made = fs::mkdirat(&dir.fd, name, at.mode.unwrap_or(DIR_MODE));
            made.or_else(|e| if e == Errno::EXIST { Ok(()) } else { Err(e) })?;
        } else if names.peek().is_none() && found.is_some_and(|m| m.is_file()) {
            return Err(Errno::EXIST.into());
        }
        dir = dir.enter(name)?;
    }
    Ok(())
}

pub(crate) fn sync_dir(at: &Access) -> Result<(), Fault> {
    Ok(fs::fsync(at.readable_dir()?.fd)?)
}

pub(crate) fn set_permissions(at: &Access, mode: u32) -> Result<(), Fault> {
    let (dir, name) = at.parent()?;
    refuse_link(dir.stat(name)?)?;
    change_mode(&dir, name, permission_bits(mode))
}

/// A symlink may have been swapped in since the caller's check, so this must
/// not follow one.
#[cfg(not(target_os = "linux"))]
fn change_mode(dir: &Dir, name: &str, mode: Mode) -> Result<(), Fault> {
    Ok(fs::chmodat(&dir.fd, name, mode, fs::AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Linux's `fchmodat` always follows a symlink, so even the portable build
/// opens the entry first and changes it through its descriptor.
#[cfg(target_os = "linux")]
fn change_mode(dir: &Dir, name: &str, mode: Mode) -> Result<(), Fault> {
    use std::os::fd::AsRawFd;
    let flags = fs::OFlags::PATH | fs::OFlags::NOFOLLOW | fs::OFlags::CLOEXEC;
    let (entry, stat) = dir.open(name, flags, Mode::empty())?;
    refuse_link(stat)?;
    Ok(fs::chmod(format!("/proc/self/fd/{}", entry.as_raw_fd()), mode)?)
}

pub(crate) fn remove_file(at: &Access) -> Result<(), Fault> {
    let (dir, name) = at.parent_of_entry()?;
    let stat = require_same_mount(dir.stat(name)?)?;
    // illumos lets root unlink a directory on some filesystems.
    if stat.metadata.is_dir() {
        return Err(Errno::ISDIR.into());
    }
    dir.unlink(name)?;
    at.disk.inodes.forget_failure(stat.id);
    Ok(())
}

pub(crate) fn remove_dir(at: &Access) -> Result<(), Fault> {
    let (dir, name) = at.parent_of_entry()?;
    require_same_mount(dir.stat(name)?)?;
    Ok(dir.remove_dir(name)?)
}

pub(crate) fn rename(from: &Access, to: &Access) -> Result<(), Fault> {
    let (from_dir, from_name) = from.parent_of_entry()?;
    // The kernel too finds both directories before it looks for the source.
    let at_destination =
        |fault: Fault| Fault::Complete(fault.error_at(to.action, &to.location));
    let (to_dir, to_name) = to.parent_of_entry().map_err(at_destination)?;
    let source = require_same_mount(from_dir.stat(from_name)?)?;
    // A rename is how a file is published, so a writer who was told of no
    // failure must be told now.
    if let Some(failure) = from.disk.inodes.get(source.id).failure() {
        return Err(failure.into());
    }
    let old = if_exists(to_dir.stat(to_name).and_then(require_same_mount));
    let old = old.map_err(at_destination)?;
    fs::renameat(&from_dir.fd, from_name, &to_dir.fd, to_name)
        .map_err(|errno| at_destination(not_empty(errno).into()))?;
    old.inspect(|old| to.disk.inodes.forget_failure(old.id));
    Ok(())
}

/// Checks a path that other code is about to be given, as far as it exists.
pub(crate) fn check_real_path(at: &Access) -> Result<(), Fault> {
    if_exists(at.stat().and_then(refuse_link)).map(drop)
}

fn refuse_link(entry: Stat) -> Result<Stat, Fault> {
    match entry.metadata.is_symlink() {
        true => Err(ErrorKind::Symlink.into()),
        false => require_same_mount(entry),
    }
}
