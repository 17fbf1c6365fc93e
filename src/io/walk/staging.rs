//! Files that are not yet, or never will be, under their final name.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use rustix::fs::{self, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use slog::warn;
use uuid::Uuid;

use super::Access;
use super::content::FILE_MODE;
use super::dir::{if_exists, permission_bits, require_file};
use crate::io::file::{OpenFile, Role};
use crate::io::{Disk, FileHandle};
use crate::mounts::Dir;
use crate::mounts::stat::Stat;
use crate::names::{Fault, Location, Metadata};
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Followed by two UUIDs, with a dot between them. A sweep must
/// recognise what every earlier release left, so this never changes.
const PREFIX: &str = ".disk-lease-staged.";
const PRIVATE: Mode = Mode::from_raw_mode(0o600);

/// A file's temporary name, which is removed when this is dropped.
///
/// Until then a sweep leaves the name alone. One that cannot be removed, as on a
/// disk that was pulled, is left for the next sweep.
pub(in crate::io) struct Staging {
    dir: Dir,
    name: String,
    exists: AtomicBool,
    disk: Arc<Disk>,
}

/// A path that stands for every temporary name in `dir`, by which to order the
/// jobs that change only those.
pub(crate) fn temporaries_in(dir: &Location) -> Location {
    dir.listed(PREFIX)
}

pub(crate) fn stage(at: &Access) -> Result<FileHandle, Fault> {
    let (file, stat, staging) = create_staged(at)?;
    OpenFile::new(at, (file, stat), Role::Private, Some(staging))
        .map(FileHandle::new)
}

pub(crate) fn replace(at: &Access, bytes: &[u8]) -> Result<(), Fault> {
    let (mut file, _, staging) = create_staged(at)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    staging.commit(&at.location)
}

fn create_staged(at: &Access) -> Result<(File, Stat, Staging), Fault> {
    let (dir, name) = at.parent_of_entry()?;
    // A directory that is only open to search cannot be synced.
    let dir = dir.enter_to_read(".")?;
    let old = if_exists(dir.stat(name).and_then(require_file))?;
    // Nobody else may open it before it has the old file's owner.
    let mode =
        if old.is_some() { PRIVATE } else { at.mode.unwrap_or(FILE_MODE) };
    let (file, stat, staging) = Staging::create(at, dir, mode)?;
    if let Some(Stat { metadata: old, .. }) = old {
        keep_owner(&file, &stat.metadata, &old)?;
        fs::fchmod(&file, at.mode.unwrap_or(permission_bits(old.mode)))?;
    }
    Ok((file, stat, staging))
}

/// Only root may give a file away, and others may still choose its group.
fn keep_owner(
    file: &File,
    new: &Metadata,
    old: &Metadata,
) -> Result<(), Errno> {
    if (new.uid, new.gid) == (old.uid, old.gid) {
        return Ok(());
    }
    for owner in [Some(Uid::from_raw(old.uid)), None] {
        match fs::fchown(file, owner, Some(Gid::from_raw(old.gid))) {
            Err(Errno::PERM) => {}
            outcome => return outcome,
        }
    }
    Ok(())
}

pub(crate) fn tempfile(at: &Access) -> Result<FileHandle, Fault> {
    let dir = at.walk(&at.location)?;
    let (file, stat, staging) = Staging::create(at, dir, PRIVATE)?;
    staging.remove()?;
    OpenFile::new(at, (file, stat), Role::Private, None).map(FileHandle::new)
}

pub(crate) fn sweep(at: &Access) -> Result<usize, Fault> {
    let dir = at.readable_dir()?;
    let mut removed = 0;
    dir.for_each_name(&at.guard, |name| {
        let is_abandoned = |name| {
            is_temporary(name)
                && !at.disk.temporary_names.lock().unwrap().contains(name)
        };
        if name.to_str().is_ok_and(is_abandoned)
            && if_exists(dir.stat(name))?.is_some_and(|s| s.metadata.is_file())
            && if_exists(dir.unlink(name))?.is_some()
        {
            removed += 1;
        }
        Ok(())
    })?;
    Ok(removed)
}

fn is_temporary(name: &str) -> bool {
    let ids = name.strip_prefix(PREFIX).and_then(|ids| ids.split_once('.'));
    ids.is_some_and(|(a, b)| [a, b].iter().all(|id| id.parse::<Uuid>().is_ok()))
}

impl Staging {
    fn create(
        at: &Access,
        dir: Dir,
        mode: Mode,
    ) -> Result<(File, Stat, Self), Fault> {
        let [a, b] = [Uuid::new_v4().simple(), Uuid::new_v4().simple()];
        let (name, disk) = (format!("{PREFIX}{a}.{b}"), at.disk.clone());
        disk.temporary_names.lock().unwrap().insert(name.clone());
        let staging = Self { dir, name, exists: false.into(), disk };
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let (file, stat) = staging.dir.open_file(&staging.name, flags, mode)?;
        staging.exists.store(true, SeqCst);
        at.disk.inodes.forget_failure(stat.id);
        Ok((file, stat, staging))
    }

    /// Gives a file that is already synced its final name, durably.
    pub(in crate::io) fn commit(&self, to: &Location) -> Result<(), Fault> {
        let (dir, to) = (&self.dir, to.file_name().expect("it is not a root"));
        let old = if_exists(dir.stat(to).and_then(require_file))?;
        fs::renameat(&dir.fd, &self.name, &dir.fd, to)?;
        self.exists.store(false, SeqCst);
        old.inspect(|old| self.disk.inodes.forget_failure(old.id));
        Ok(fs::fsync(&dir.fd)?)
    }

    fn remove(&self) -> Result<(), Fault> {
        if self.exists.swap(false, SeqCst) {
            if_exists(self.dir.unlink(&self.name))?;
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let removed = self.remove();
        self.disk.temporary_names.lock().unwrap().remove(&self.name);
        if let Err(error) = removed {
            warn!(self.disk.log, "cannot discard a staged file";
                "name" => &self.name, "error" => %error);
        }
    }
}
