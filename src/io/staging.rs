//! Files that are not yet, or never will be, under their final name.

use std::fs::File;
use std::io::Write;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use slog::{Logger, warn};
use uuid::Uuid;

use super::dir::{Dir, if_exists};
use super::open_file::OpenFile;
use super::path_ops::FILE_MODE;
use super::stat::Stat;
use super::{Access, FileHandle};
use crate::names::Fault;

/// Followed by the adoption's staging id, a dot and a random id. A sweep must
/// recognise what every earlier release left, so this never changes.
pub(super) const PREFIX: &str = ".disk-lease-staged.";
const PRIVATE: Mode = Mode::from_raw_mode(0o600);

/// A temporary name beside its destination, removed on drop unless committed.
pub(super) struct Staging {
    dir: Dir,
    temporary: Option<String>,
    destination: String,
    log: Logger,
}

pub(crate) fn stage(access: &Access) -> Result<FileHandle, Fault> {
    let (file, stat, staging) = create_staged(access)?;
    OpenFile::count(access, file, &stat, false, Some(staging))
}

pub(crate) fn replace(access: &Access, bytes: &[u8]) -> Result<(), Fault> {
    let (mut file, _, mut staging) = create_staged(access)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    staging.commit()
}

fn create_staged(access: &Access) -> Result<(File, Stat, Staging), Fault> {
    let (dir, name) = access.parent_of_entry()?;
    let old = if_exists(dir.stat(name).and_then(Stat::require_file))?;
    let mode = old.map_or(FILE_MODE, |old| old.permissions());
    let (file, stat, temporary) = create_temporary(access, &dir, mode)?;
    let staging = Staging {
        dir,
        temporary: Some(temporary),
        destination: name.to_owned(),
        log: access.disk.log.clone(),
    };
    if old.is_some() && stat.permissions() != mode {
        fs::fchmod(&file, mode)?;
    }
    Ok((file, stat, staging))
}

pub(crate) fn tempfile(access: &Access) -> Result<FileHandle, Fault> {
    let dir = access.dir()?;
    let (file, stat, name) = create_temporary(access, &dir, PRIVATE)?;
    fs::unlinkat(&dir.fd, &name, AtFlags::empty())?;
    OpenFile::count(access, file, &stat, false, None)
}

pub(crate) fn sweep(access: &Access) -> Result<usize, Fault> {
    let dir = access.dir()?;
    let mut removed = 0;
    dir.for_each_name(access, |name| {
        let owner = name.to_str().ok().and_then(staging_id);
        if owner.is_some_and(|owner| owner != access.disk.staging_id)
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

fn staging_id(name: &str) -> Option<Uuid> {
    let (owner, unique) = name.strip_prefix(PREFIX)?.split_once('.')?;
    unique.parse::<Uuid>().and(owner.parse()).ok()
}

fn create_temporary(
    access: &Access,
    dir: &Dir,
    mode: Mode,
) -> Result<(File, Stat, String), Fault> {
    let (owner, unique) = (access.disk.staging_id, Uuid::new_v4());
    let name = format!("{PREFIX}{}.{}", owner.simple(), unique.simple());
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
    let (file, stat) = dir.open_file(&name, flags, mode)?;
    Ok((file, stat, name))
}

impl Staging {
    /// Gives a file that is already synced its final name, durably.
    pub(super) fn commit(&mut self) -> Result<(), Fault> {
        let Self { dir, temporary, destination, .. } = self;
        if_exists(dir.stat(&*destination).and_then(Stat::require_file))?;
        let name =
            temporary.as_deref().expect("committing consumes the handle");
        fs::renameat(&dir.fd, name, &dir.fd, &*destination)?;
        *temporary = None;
        Ok(fs::fsync(&dir.fd)?)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary
            && let Err(error) =
                if_exists(fs::unlinkat(&self.dir.fd, name, AtFlags::empty()))
        {
            warn!(self.log, "cannot discard a staged file";
                "name" => name, "error" => %error);
        }
    }
}
