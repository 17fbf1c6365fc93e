//! Reading a process from illumos's `/proc`.
//!
//! This starts no child process, since a spawn there can wait for a thread that
//! is stuck on a dead pool. It identifies a file by its device, which ZFS gives
//! from memory, and asks for a path only when the device cannot tell.
//!
//! The comments name the kernel functions, in illumos-gate, that it relies on.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::errors::unless_gone;
use super::files::{FileInfo, Files};
use super::inspection::{Inspection, System};
use super::targets::Target;
use crate::count::ProcessUse;
use crate::mounts::system::illumos_device;

// The layouts of the 64-bit `psinfo_t` and `prmap_t`, from `sys/procfs.h`.
const PR_FNAME: Range<usize> = 136..152;
const PR_CONTRACT: Range<usize> = 280..284;
const PRMAP_SIZE: usize = 104;
const PR_MAPNAME: Range<usize> = 16..80;

/// What comes between a dataset's mount point and a snapshot's name.
const SNAPSHOTS: &str = "/.zfs/snapshot/";

/// How often to look again at a process that is exiting.
const EXIT_POLL: Duration = Duration::from_millis(10);

pub(super) struct Illumos {
    pub(super) files: Arc<dyn Files>,
    /// The directory that holds `proc` and `dev`.
    pub(super) root: PathBuf,
}

impl System for Illumos {
    fn processes(&self) -> io::Result<Vec<u32>> {
        let names = self.files.list(&self.root.join("proc"))?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    fn command(&self, pid: u32) -> Option<String> {
        let psinfo = self.files.read(&self.path(pid, "psinfo")).ok()?;
        psinfo.get(PR_FNAME).map(c_string)
    }

    fn files(&self, pid: u32, seen: &mut Inspection<'_>) -> io::Result<()> {
        let mut entries = vec![
            ("root".to_owned(), ProcessUse::RootDirectory),
            ("cwd".to_owned(), ProcessUse::WorkingDirectory),
        ];
        for fd in self.files.list(&self.path(pid, "fd"))? {
            entries.push((format!("fd/{fd}"), ProcessUse::OpenFile));
        }
        all_of(entries.iter().map(|(e, how)| self.entry(pid, e, *how, seen)))
    }

    fn mappings(&self, pid: u32, seen: &mut Inspection<'_>) -> io::Result<()> {
        let map = self.read_map(pid)?;
        let records = map.chunks_exact(PRMAP_SIZE);
        let names: BTreeSet<_> =
            records.map(|record| c_string(&record[PR_MAPNAME])).collect();
        all_of(names.iter().map(|name| match (&**name, mapped_device(name)) {
            // Memory that is not a file has no name.
            ("", _) => Ok(()),
            ("a.out", _) => {
                self.entry(pid, "object/a.out", ProcessUse::Program, seen)
            }
            (_, Some(device)) => {
                self.file(pid, name, device, ProcessUse::Mapping, seen)
            }
            (_, None) => {
                Err(io::Error::other(format!("cannot parse {name:?}")))
            }
        }))
    }

    /// A zvol has one device number, whether it is opened here or in `rdsk`.
    fn zvol_directory(&self) -> &'static str {
        "dev/zvol/dsk"
    }

    fn reports_only_zvols(&self) -> bool {
        true
    }
}

impl Illumos {
    fn path(&self, pid: u32, entry: &str) -> PathBuf {
        self.root.join(format!("proc/{pid}/{entry}"))
    }

    /// Reads the list of a process's mappings. If the process is exiting, this
    /// waits until it has closed its files, and then fails with `ENOENT`.
    ///
    /// An exiting process gives `ENOENT` for all but `psinfo` (`prlock`), even
    /// if it is stuck for ever with files open on a dead pool. Waiting makes the
    /// scan treat it as it does any process that does not answer. This is the
    /// last step, so it also catches an exit that began during `files`.
    ///
    /// The `object` directory lists the same files, but reading it locks the
    /// process while it waits for a stuck page fault (`pr_readdir_objectdir`).
    /// A read of `map` waits without the lock (`pr_read_map_common`).
    fn read_map(&self, pid: u32) -> io::Result<Vec<u8>> {
        loop {
            match self.files.read(&self.path(pid, "map")) {
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound
                        && self.may_have_files(pid)? => {}
                result => return result,
            }
            std::thread::sleep(EXIT_POLL);
        }
    }

    /// A process is shown as a zombie with no threads before it closes its
    /// files, so that proves nothing. It leaves its contract only after it has
    /// closed and unmapped them all (`proc_exit`).
    fn may_have_files(&self, pid: u32) -> io::Result<bool> {
        let psinfo = self.files.read(&self.path(pid, "psinfo"))?;
        Ok(psinfo.get(PR_CONTRACT) != Some(&(-1i32).to_ne_bytes()))
    }

    /// Reports the file behind an entry such as `cwd` or `fd/3`.
    fn entry(
        &self,
        pid: u32,
        entry: &str,
        how: ProcessUse,
        seen: &mut Inspection<'_>,
    ) -> io::Result<()> {
        let file = match self.files.stat(&self.path(pid, entry)) {
            Ok(file) => file,
            Err(error) => return unless_unmounted(error),
        };
        let name = entry.rsplit('/').next().unwrap_or(entry);
        let result = self.file(pid, name, file.filesystem, how, seen);
        if let Some(device) = file.device
            && self.is_zvol(device, Some(file))?
        {
            seen.record_device(how, device);
        }
        result
    }

    /// Reports a file that is on `filesystem`, and is called `name` in the
    /// process's `path` directory.
    fn file(
        &self,
        pid: u32,
        name: &str,
        filesystem: u64,
        how: ProcessUse,
        seen: &mut Inspection<'_>,
    ) -> io::Result<()> {
        seen.record(how, Target::Filesystem(filesystem));
        let read_path =
            || self.files.read_link(&self.path(pid, &format!("path/{name}")));
        let mounted = &seen.targets.is_zfs_by_device;
        if mounted.is_empty() {
            // Datasets are plain directories, so only the path can tell.
            match read_path() {
                Ok(path) => seen.record_path(how, &path),
                Err(error)
                    if error.kind() == io::ErrorKind::InvalidFilename =>
                {
                    seen.record(how, Target::PathTooLong(filesystem));
                }
                Err(error) => return unless_unmounted(error),
            }
            return Ok(());
        }

        // Zvols have ZFS's major number too, so not every mount with it is ZFS.
        let major = major_of(filesystem);
        let same_major = illumos_device(major, 0)..=illumos_device(major, !0);
        let has_zfs_major = || mounted.range(same_major).any(|(_, zfs)| *zfs);
        match mounted.get(&filesystem) {
            Some(false) if self.is_zvol(filesystem, None)? => {
                seen.record_device(how, filesystem);
            }
            // The mount table hides snapshots, so the path must say whose it is.
            None if has_zfs_major() => {
                let path = read_path().unwrap_or_default();
                let path = path.to_string_lossy();
                let datasets = path.match_indices(SNAPSHOTS);
                for dataset in datasets.map(|(at, _)| &path[..at.max(1)]) {
                    seen.record(how, Target::SnapshotsOf(dataset.into()));
                }
                seen.uses.is_incomplete |= !path.contains(SNAPSHOTS);
            }
            _ => {}
        }
        Ok(())
    }

    /// Every device of ZFS's driver is a zvol, except `/dev/zfs` and the clones
    /// of it that `zfs send` and others open. `opened` is the open file, if any.
    fn is_zvol(
        &self,
        device: u64,
        opened: Option<FileInfo>,
    ) -> io::Result<bool> {
        let control = unless_gone(self.files.stat(&self.root.join("dev/zfs")))?;
        // A clone is on its original's filesystem with no name (`spec_clone`).
        let is_clone = opened.is_some_and(|file| {
            file.hard_links == 0 && file.filesystem == control.filesystem
        });
        Ok(control.device.is_some_and(|control| {
            major_of(device) == major_of(control)
                && device != control
                && !is_clone
        }))
    }
}

fn major_of(device: u64) -> u32 {
    (device >> 32) as u32
}

/// A mapped file is named `<type>.<major>.<minor>.<inode>` (`pr_object_name`).
fn mapped_device(name: &str) -> Option<u64> {
    let mut numbers = name.rsplit('.').skip(1).map(|n| n.parse().ok());
    let (minor, major) = (numbers.next()??, numbers.next()??);
    Some(illumos_device(major, minor))
}

fn c_string(field: &[u8]) -> String {
    let text = field.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

/// Runs every step, so that one that fails hides nothing that the others see.
fn all_of(steps: impl Iterator<Item = io::Result<()>>) -> io::Result<()> {
    steps.map(unless_gone).fold(Ok(()), Result::and)
}

/// Ignores a failure to describe a file, since such a file is not in a mounted
/// pool. ZFS fails only after a forced unmount, which is what destroying a
/// snapshot does. Errors that say nothing about the file are passed on.
fn unless_unmounted(error: io::Error) -> io::Result<()> {
    match Errno::from_io_error(&error) {
        Some(Errno::ACCESS | Errno::PERM | Errno::NAMETOOLONG) => Err(error),
        Some(Errno::NOMEM | Errno::AGAIN | Errno::INTR) => Err(error),
        _ => Ok(()),
    }
}
