//! The operations on one path, under std's names.

use std::fs::File;
use std::io::Write;

use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::dir::{Dir, if_exists};
use super::open_file::OpenFile;
use super::stat::Stat;
use super::{Access, FileHandle, FileType, Metadata};
use crate::names::{ErrorKind, Fault};

/// Before the umask, as in std.
pub(super) const FILE_MODE: Mode = Mode::from_raw_mode(0o666);
const DIR_MODE: Mode = Mode::from_raw_mode(0o777);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Open {
    Read,
    ReadWrite,
    Create,
    CreateNew,
    Append,
}

pub(crate) fn open(access: &Access, how: Open) -> Result<FileHandle, Fault> {
    let flags = match how {
        Open::Read => OFlags::RDONLY,
        Open::ReadWrite => OFlags::RDWR,
        Open::Create => OFlags::RDWR | OFlags::CREATE,
        Open::CreateNew => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        Open::Append => OFlags::RDWR | OFlags::CREATE | OFlags::APPEND,
    };
    let (file, stat) = open_regular(access, flags)?;
    if how == Open::Create {
        truncate(access, &file, &stat)?;
    }
    OpenFile::count(access, file, &stat, how == Open::Append, None)
}

pub(super) fn open_regular(
    access: &Access,
    flags: OFlags,
) -> Result<(File, Stat), Fault> {
    let (dir, name) = access.parent()?;
    dir.open_file(name, flags, FILE_MODE)
}

pub(super) fn truncate(
    access: &Access,
    file: &File,
    stat: &Stat,
) -> Result<(), Fault> {
    // Truncating a new file would make some filesystems flush it on close.
    if access.settled(|| Ok(Stat::of(file)?))?.metadata.len() > 0 {
        file.set_len(0)?;
        access.disk.write_queues.note_change(stat.id);
    }
    Ok(())
}

pub(crate) fn read(access: &Access) -> Result<Vec<u8>, Fault> {
    let (file, stat) = open_regular(access, OFlags::RDONLY)?;
    access.disk.write_queues.settle(stat.id);
    let mut bytes = Vec::new();
    // One spare byte lets the read that finds the end go without a resize.
    let mut room = stat.metadata.len().try_into().unwrap_or(usize::MAX);
    loop {
        if bytes.len() == bytes.capacity() {
            let reserved = bytes.try_reserve(room.saturating_add(1));
            reserved.map_err(std::io::Error::from)?;
            room = 8192;
        }
        let read = || rustix::io::read(&file, spare_capacity(&mut bytes));
        if retry_on_intr(read)? == 0 {
            return Ok(bytes);
        }
    }
}

pub(crate) fn read_to_string(access: &Access) -> Result<String, Fault> {
    String::from_utf8(read(access)?).map_err(|error| {
        std::io::Error::new(std::io::ErrorKind::InvalidData, error.utf8_error())
            .into()
    })
}

pub(crate) fn write(access: &Access, bytes: &[u8]) -> Result<(), Fault> {
    let (mut file, stat) =
        open_regular(access, OFlags::WRONLY | OFlags::CREATE)?;
    truncate(access, &file, &stat)?;
    let written = file.write_all(bytes);
    access.disk.write_queues.note_change(stat.id);
    Ok(written?)
}

pub(crate) fn metadata(access: &Access) -> Result<Metadata, Fault> {
    let (dir, name) = access.parent()?;
    Ok(access.settled(|| dir.stat(name))?.metadata)
}

pub(crate) fn try_exists(access: &Access) -> Result<bool, Fault> {
    let stat = access.parent().and_then(|(dir, name)| dir.stat(name));
    Ok(if_exists(stat)?.is_some())
}

pub(crate) fn create_dir(access: &Access) -> Result<(), Fault> {
    let (dir, name) = access.parent()?;
    Ok(fs::mkdirat(&dir.fd, name, DIR_MODE)?)
}

pub(crate) fn create_dir_all(access: &Access) -> Result<(), Fault> {
    let mut names =
        access.location.relative_path().split_terminator('/').peekable();
    let mut dir = access.root()?;
    while let Some(name) = names.next() {
        match if_exists(dir.stat(name))?.map(|stat| stat.file_type()) {
            None => match fs::mkdirat(&dir.fd, name, DIR_MODE) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            },
            Some(FileType::File) if names.peek().is_none() => {
                return Err(Errno::EXIST.into());
            }
            Some(_) => {}
        }
        dir = dir.enter(name)?;
    }
    Ok(())
}

pub(crate) fn sync_dir(access: &Access) -> Result<(), Fault> {
    Ok(fs::fsync(access.dir()?.fd)?)
}

pub(crate) fn remove_file(access: &Access) -> Result<(), Fault> {
    let (dir, name) = access.parent_of_entry()?;
    // illumos lets root unlink a directory on some filesystems.
    if dir.stat(name)?.require_same_mount()?.metadata.is_dir() {
        return Err(Errno::ISDIR.into());
    }
    Ok(fs::unlinkat(&dir.fd, name, AtFlags::empty())?)
}

pub(crate) fn remove_dir(access: &Access) -> Result<(), Fault> {
    let (dir, name) = access.parent_of_entry()?;
    dir.stat(name)?.require_same_mount()?;
    Ok(fs::unlinkat(&dir.fd, name, AtFlags::REMOVEDIR)?)
}

pub(crate) fn rename(from: &Access, to: &Access) -> Result<(), Fault> {
    let (from_dir, from_name) = from.parent_of_entry()?;
    let (to_dir, to_name) = to.parent_of_entry()?;
    settle_tree(from, &from_dir, from_name)?;
    if_exists(to_dir.stat(to_name).and_then(Stat::require_same_mount))?;
    Ok(fs::renameat(&from_dir.fd, from_name, &to_dir.fd, to_name)?)
}

/// Checks a path that another program is about to be given, as far as it
/// exists, and writes out the bytes accepted for it.
pub(crate) fn prepare_for_command(access: &Access) -> Result<(), Fault> {
    let stat =
        access.parent().and_then(|(dir, name)| settle_tree(access, &dir, name));
    match if_exists(stat)? {
        Some(stat) if stat.metadata.is_symlink() => {
            Err(ErrorKind::Symlink.into())
        }
        _ => Ok(()),
    }
}

/// Writes out the bytes accepted for an entry, or for anything below it.
fn settle_tree(access: &Access, dir: &Dir, name: &str) -> Result<Stat, Fault> {
    let stat = dir.stat(name)?.require_same_mount()?;
    if stat.metadata.is_dir() {
        access.disk.write_queues.settle_all();
    } else {
        access.disk.write_queues.settle(stat.id);
    }
    Ok(stat)
}
