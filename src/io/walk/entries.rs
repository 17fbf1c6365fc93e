//! The operations on a name in a directory, under std's names.

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;

use super::dir::{
    Dir, if_exists, not_empty, permission_bits, require_same_mount,
};
use super::{Access, Permit, tree};
use crate::io::sched::Key;
use crate::mounts::stat::Stat;
use crate::names::{ErrorKind, Fault, Metadata};

/// Before the umask, as in std.
const DIR_MODE: Mode = Mode::from_raw_mode(0o777);

pub(crate) fn metadata(at: Access<'_>) -> Result<Metadata, Fault> {
    let (dir, name) = at.parent()?;
    Ok(at.settled_stat(&dir, name)?.metadata)
}

pub(crate) fn try_exists(at: Access<'_>) -> Result<bool, Fault> {
    let stat = at.parent().and_then(|(dir, name)| dir.stat(name));
    Ok(if_exists(stat)?.is_some())
}

pub(crate) fn create_dir(at: Access<'_>) -> Result<(), Fault> {
    let (dir, name) = at.parent_to_change()?;
    Ok(fs::mkdirat(&dir.fd, name, at.mode.unwrap_or(DIR_MODE))?)
}

pub(crate) fn create_dir_all(at: Access<'_>) -> Result<(), Fault> {
    at.require_live()?;
    let mut names =
        at.location.relative_path().split_terminator('/').peekable();
    let mut dir = at.walk(&at.location.dataset_root())?;
    while let Some(name) = names.next() {
        match if_exists(dir.stat(name))? {
            None => {
                match fs::mkdirat(&dir.fd, name, at.mode.unwrap_or(DIR_MODE)) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
            Some(last) if last.metadata.is_file() && names.peek().is_none() => {
                return Err(Errno::EXIST.into());
            }
            Some(_) => {}
        }
        dir = dir.enter(name)?;
    }
    Ok(())
}

pub(crate) fn sync_dir(at: Access<'_>) -> Result<(), Fault> {
    Ok(fs::fsync(at.readable_dir()?.fd)?)
}

pub(crate) fn set_permissions(at: Access<'_>, mode: u32) -> Result<(), Fault> {
    let (dir, name) = at.parent_to_change()?;
    refuse_link(at.settled_stat(&dir, name)?)?;
    change_mode(&dir, name, permission_bits(mode))
}

/// A symlink may have been swapped in since the caller's check, so this must
/// not follow one.
#[cfg(not(target_os = "linux"))]
fn change_mode(dir: &Dir, name: &str, mode: Mode) -> Result<(), Fault> {
    Ok(fs::chmodat(&dir.fd, name, mode, AtFlags::SYMLINK_NOFOLLOW)?)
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

pub(crate) fn remove_file(at: Access<'_>) -> Result<(), Fault> {
    let (dir, name) = at.parent_of_entry()?;
    let stat = require_same_mount(at.settled_stat(&dir, name)?)?;
    // illumos lets root unlink a directory on some filesystems.
    if stat.metadata.is_dir() {
        return Err(Errno::ISDIR.into());
    }
    fs::unlinkat(&dir.fd, name, AtFlags::empty())?;
    at.disk.inodes.forget_tears(stat.id);
    Ok(())
}

pub(crate) fn remove_dir(at: Access<'_>) -> Result<(), Fault> {
    let (dir, name) = at.parent_of_entry()?;
    require_same_mount(dir.stat(name)?)?;
    Ok(dir.remove_dir(name)?)
}

pub(crate) fn rename(from: Access<'_>, to: &Permit) -> Result<(), Fault> {
    let (from_dir, from_name) = from.parent_of_entry()?;
    // The kernel too finds both directories before it looks for the source.
    let to_dir = from.with(to, |to| Ok(to.parent_of_entry()?.0))?;
    let to_name = to.location.file_name().ok_or(ErrorKind::DatasetRoot)?;
    let source = require_same_mount(from.settled_stat(&from_dir, from_name)?)?;
    refuse_torn(from, &source)?;
    from.with(to, |to| {
        let replaced = to.settled_stat(&to_dir, to_name);
        if_exists(replaced.and_then(require_same_mount))?;
        let renamed =
            fs::renameat(&from_dir.fd, from_name, &to_dir.fd, to_name);
        Ok(renamed.map_err(not_empty)?)
    })
}

/// A rename is how a file is published, so it is where a writer who has heard
/// of no failure must hear of one.
fn refuse_torn(at: Access<'_>, source: &Stat) -> Result<(), Fault> {
    let inodes = &at.disk.inodes;
    let refuse = |file: &Stat| inodes.unheard_tear(file).map_or(Ok(()), Err);
    if source.metadata.is_dir() {
        at.settle(Key::AnyFile)?;
    }
    if source.metadata.is_dir() && inodes.has_unheard_tears() {
        for entry in tree::list(at, true)?.into_iter().flatten() {
            let file =
                at.walk(&entry.parent).and_then(|d| d.stat(&*entry.name));
            file.iter().try_for_each(refuse)?;
        }
    }
    Ok(refuse(source)?)
}

/// Checks a path that other code is about to be given, as far as it exists.
pub(crate) fn check_real_path(at: Access<'_>) -> Result<(), Fault> {
    let stat = at.parent().and_then(|(dir, name)| dir.stat(name));
    if_exists(stat.and_then(refuse_link)).map(drop)
}

fn refuse_link(entry: Stat) -> Result<Stat, Fault> {
    match entry.metadata.is_symlink() {
        true => Err(ErrorKind::Symlink.into()),
        false => require_same_mount(entry),
    }
}
