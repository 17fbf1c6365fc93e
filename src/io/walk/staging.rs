//! Files that are not yet, or never will be, under their final name.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use slog::{Logger, warn};
use uuid::Uuid;

use super::Access;
use super::content::FILE_MODE;
use super::dir::{Dir, if_exists, permission_bits, require_file};
use crate::io::FileHandle;
use crate::io::file::Role;
use crate::mounts::stat::Stat;
use crate::names::{Fault, Location, Metadata};
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Followed by two UUIDs, with a dot between them. A sweep must
/// recognise what every earlier release left, so this never changes.
const PREFIX: &str = ".disk-lease-staged.";
const PRIVATE: Mode = Mode::from_raw_mode(0o600);

/// A temporary name beside its destination, removed on drop unless committed.
pub(in crate::io) struct Staging {
    dir: Dir,
    temporary: TemporaryName,
    destination: String,
    is_committed: AtomicBool,
    log: Logger,
}

/// Protects a name from sweeps until this is dropped. A file that could not be
/// removed by then, as on a disk that was pulled, is left for the next sweep.
struct TemporaryName {
    name: String,
    in_use: Arc<Mutex<HashSet<String>>>,
}

impl Drop for TemporaryName {
    fn drop(&mut self) {
        self.in_use.lock().unwrap().remove(&self.name);
    }
}

/// A path that stands for every temporary name in `dir`, by which to order the
/// jobs that change only those.
pub(crate) fn temporaries_in(dir: &Location) -> Location {
    dir.listed(PREFIX)
}

pub(crate) fn stage(at: &Access) -> Result<FileHandle, Fault> {
    let (file, stat, staging) = create_staged(at)?;
    FileHandle::new(at, (file, stat), Role::Private, Some(staging))
}

pub(crate) fn replace(at: &Access, bytes: &[u8]) -> Result<(), Fault> {
    let (mut file, _, staging) = create_staged(at)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    staging.commit()
}

fn create_staged(at: &Access) -> Result<(File, Stat, Staging), Fault> {
    let (dir, name) = at.parent_of_entry()?;
    // A directory that is only open to search cannot be synced.
    let dir = dir.enter_to_read(".")?;
    let old = if_exists(dir.stat(name).and_then(require_file))?;
    // Nobody else may open it before it has the old file's owner.
    let mode =
        if old.is_some() { PRIVATE } else { at.mode.unwrap_or(FILE_MODE) };
    let (file, stat, temporary) = create_temporary(at, &dir, mode)?;
    let staging = Staging {
        dir,
        temporary,
        destination: name.to_owned(),
        is_committed: AtomicBool::new(false),
        log: at.disk.log.clone(),
    };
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
    at.require_live()?;
    let dir = at.walk(&at.location)?;
    let (file, stat, temporary) = create_temporary(at, &dir, PRIVATE)?;
    fs::unlinkat(&dir.fd, &temporary.name, AtFlags::empty())?;
    FileHandle::new(at, (file, stat), Role::Private, None)
}

pub(crate) fn sweep(at: &Access) -> Result<usize, Fault> {
    at.require_live()?;
    let dir = at.readable_dir()?;
    let mut removed = 0;
    dir.for_each_name(&at.guard, |name| {
        let is_abandoned = |name| {
            is_temporary(name)
                && !at.disk.temporary_names.lock().unwrap().contains(name)
        };
        if name.to_str().is_ok_and(is_abandoned)
            && if_exists(dir.stat(name))?.is_some_and(|s| s.metadata.is_file())
            && if_exists(fs::unlinkat(&dir.fd, name, AtFlags::empty()))?
                .is_some()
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

fn create_temporary(
    at: &Access,
    dir: &Dir,
    mode: Mode,
) -> Result<(File, Stat, TemporaryName), Fault> {
    let [a, b] = [Uuid::new_v4().simple(), Uuid::new_v4().simple()];
    let (name, in_use) =
        (format!("{PREFIX}{a}.{b}"), at.disk.temporary_names.clone());
    in_use.lock().unwrap().insert(name.clone());
    let temporary = TemporaryName { name, in_use };
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
    let (file, stat) = dir.open_file(&temporary.name, flags, mode)?;
    at.disk.inodes.forget_failure(stat.id);
    Ok((file, stat, temporary))
}

impl Staging {
    /// Gives a file that is already synced its final name, durably.
    pub(in crate::io) fn commit(&self) -> Result<(), Fault> {
        let Self { dir, temporary, destination, .. } = self;
        if_exists(dir.stat(destination).and_then(require_file))?;
        fs::renameat(&dir.fd, &temporary.name, &dir.fd, destination)?;
        self.is_committed.store(true, SeqCst);
        Ok(fs::fsync(&dir.fd)?)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let Self { dir, temporary, log, .. } = &*self;
        if !self.is_committed.load(SeqCst)
            && let Err(error) = if_exists(fs::unlinkat(
                &dir.fd,
                &temporary.name,
                AtFlags::empty(),
            ))
        {
            warn!(log, "cannot discard a staged file";
                "name" => &temporary.name, "error" => %error);
        }
    }
}
