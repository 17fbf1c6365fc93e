//! Opening a file by its path, and reading or writing all of it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;

use rustix::fs::{self, Mode, OFlags};

use super::Access;
use super::dir::{if_exists, permission_bits, require_file};
use crate::io::FileHandle;
use crate::io::file::{CHUNK, OpenFile, Role, read_chunk};
use crate::mounts::stat::Stat;
use crate::names::{ErrorKind, Fault};

/// Before the umask, as in std.
pub(super) const FILE_MODE: Mode = Mode::from_raw_mode(0o666);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Open {
    Read,
    ReadWrite,
    Create,
    CreateNew,
    Append,
}

pub(in crate::io) struct Opened {
    pub(in crate::io) file: File,
    pub(in crate::io) stat: Stat,
    /// Truncating a new file would make some filesystems flush it on close.
    is_new: bool,
}

pub(crate) fn open(at: &Access, how: Open) -> Result<FileHandle, Fault> {
    let flags = match how {
        Open::Read => OFlags::RDONLY,
        Open::ReadWrite => OFlags::RDWR,
        Open::Create => OFlags::RDWR | OFlags::CREATE,
        Open::CreateNew => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        Open::Append => OFlags::RDWR | OFlags::CREATE | OFlags::APPEND,
    };
    // After a fence there can be no handle, so nothing should change.
    at.check_fence()?;
    let Opened { file, stat, is_new } = open_regular(at, flags, FILE_MODE)?;
    let role = if how == Open::Append { Role::Appended } else { Role::Plain };
    let handle = FileHandle::new(OpenFile::new(at, (file, stat), role, None)?);
    if how == Open::Create && !is_new {
        handle.file.set_len(0)?;
    }
    Ok(handle)
}

pub(in crate::io) fn open_to_read(at: &Access) -> Result<Opened, Fault> {
    open_regular(at, OFlags::RDONLY, FILE_MODE)
}

fn open_regular(
    at: &Access,
    flags: OFlags,
    default_mode: Mode,
) -> Result<Opened, Fault> {
    let (dir, name) = at.parent()?;
    // Merely opening a FIFO or a device has effects, so look first.
    let old = match flags.contains(OFlags::EXCL) {
        true => None,
        false => if_exists(dir.stat(name).and_then(require_file))?,
    };
    let mode = at.mode.unwrap_or(default_mode);
    let (file, stat) = dir.open_file(name, flags, mode)?;
    let is_new = old.is_none() && stat.metadata.len() == 0;
    if is_new {
        at.disk.inodes.forget_failure(stat.id);
    }
    Ok(Opened { file, stat, is_new })
}

pub(crate) fn read(at: &Access) -> Result<Vec<u8>, Fault> {
    let Opened { file, stat, .. } = open_to_read(at)?;
    let mut bytes = Vec::new();
    let len = stat.metadata.len().try_into().unwrap_or(usize::MAX);
    bytes.try_reserve(len).map_err(io::Error::from)?;
    // A bare `File` would ask the kernel for its length and position again.
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What one job learns of a range of a file.
pub(crate) struct RangeStart {
    pub(crate) stat: Stat,
    pub(crate) range: Range<u64>,
    pub(crate) first_chunk: Vec<u8>,
    /// The file, unless the first chunk is the whole range.
    pub(crate) rest: Option<FileHandle>,
}

/// Opens the file, and starts on the range that `choose` picks from its length.
pub(crate) fn start_range(
    at: &Access,
    choose: impl FnOnce(u64) -> Range<u64>,
) -> Result<RangeStart, Fault> {
    at.check_fence()?;
    let Opened { file, stat, .. } = open_to_read(at)?;
    let range = choose(stat.metadata.len());
    let len = range.end.saturating_sub(range.start);
    let first_chunk = match len {
        0 => Vec::new(),
        _ => read_chunk(&file, range.start, len.min(CHUNK))?,
    };
    let rest = ((first_chunk.len() as u64) < len)
        .then(|| OpenFile::new(at, (file, stat), Role::Plain, None))
        .transpose()?
        .map(FileHandle::new);
    Ok(RangeStart { stat, range, first_chunk, rest })
}

pub(crate) fn read_to_string(at: &Access) -> Result<String, Fault> {
    String::from_utf8(read(at)?).map_err(|error| {
        io::Error::new(io::ErrorKind::InvalidData, error.utf8_error()).into()
    })
}

pub(crate) fn write(at: &Access, bytes: &[u8]) -> Result<(), Fault> {
    let to = open_regular(at, OFlags::WRONLY | OFlags::CREATE, FILE_MODE)?;
    to.rewrite(at, |mut file| Ok(file.write_all(bytes)?))
}

/// Opens a copy's destination, and gives it the source's permissions.
pub(in crate::io) fn open_copy(
    at: &Access,
    source: &Stat,
) -> Result<Opened, Fault> {
    // A fence stops a copy, so do not empty a file that cannot be filled.
    at.check_fence()?;
    let mode = at.mode.unwrap_or(permission_bits(source.metadata.mode));
    let to = open_regular(at, OFlags::WRONLY | OFlags::CREATE, mode)?;
    if to.stat.id == source.id {
        return Err(ErrorKind::SameFile.into());
    } else if permission_bits(to.stat.metadata.mode) != mode {
        fs::fchmod(&to.file, mode)?;
    }
    Ok(to)
}

impl Opened {
    /// Empties the file, and has `fill` write it.
    pub(in crate::io) fn rewrite<T>(
        &self,
        at: &Access,
        fill: impl FnOnce(&File) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let inode = at.disk.inodes.get(self.stat.id);
        if !self.is_new {
            self.file.set_len(0)?;
            at.disk.inodes.forget_failure(self.stat.id);
        }
        let filled = fill(&self.file);
        inode.note_change();
        filled.map_err(|fault| {
            let error = fault.error_at(at.action, &at.location);
            inode.note_failure(&error);
            Fault::Complete(error)
        })
    }
}
