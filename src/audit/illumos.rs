//! A process as illumos shows it in `/proc`.
//!
//! This starts no child, since a spawn there can wait for a thread that is
//! stuck on a dead pool. It goes by device, which ZFS gives from memory, and
//! asks for a path only where the device cannot tell.

use std::io;
use std::ops::Range;

use rustix::fs::{self, FileType};
use rustix::io::Errno;

use super::inspection::{Devices, Inspection};
use super::scan::System;
use super::targets::Target;
use super::unless_gone;
use crate::count::ProcessUse;
use crate::mounts::system::illumos_device;

/// Where `pr_fname` is in a 64-bit `psinfo_t`.
const COMMAND: Range<usize> = 136..152;

pub(super) struct Illumos<P>(pub(super) P);

/// The calls that are made on `/proc`, with paths relative to it.
pub(super) trait Procfs: Send + Sync {
    fn list(&self, path: &str) -> io::Result<Vec<String>>;
    fn read(&self, path: &str) -> io::Result<Vec<u8>>;
    fn read_link(&self, path: &str) -> Result<Vec<u8>, Errno>;
    /// Follows the entry to its file. Without that, the device is procfs's.
    fn stat(&self, path: &str) -> Result<Devices, Errno>;
}

#[cfg_attr(target_os = "linux", expect(dead_code))]
pub(super) struct Kernel;

impl Procfs for Kernel {
    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let entries = std::fs::read_dir(format!("/proc/{path}"))?;
        entries.map(|e| Ok(e?.file_name().to_string_lossy().into())).collect()
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        std::fs::read(format!("/proc/{path}"))
    }

    fn read_link(&self, path: &str) -> Result<Vec<u8>, Errno> {
        Ok(fs::readlink(format!("/proc/{path}"), [])?.into_bytes())
    }

    fn stat(&self, path: &str) -> Result<Devices, Errno> {
        let stat = fs::stat(format!("/proc/{path}"))?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        let (st_dev, st_rdev) = (stat.st_dev as _, stat.st_rdev as _);
        Ok(Devices { kind, st_dev, st_rdev })
    }
}

impl<P: Procfs> System for Illumos<P> {
    fn volume_links(&self) -> &'static [&'static str] {
        &["dev/zvol/dsk", "dev/zvol/rdsk"]
    }

    fn processes(&self) -> io::Result<Vec<u32>> {
        Ok(self.0.list("")?.iter().filter_map(|n| n.parse().ok()).collect())
    }

    fn command(&self, pid: u32) -> Option<String> {
        let psinfo = self.0.read(&format!("{pid}/psinfo")).ok()?;
        let name = psinfo.get(COMMAND)?.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(name).into_owned())
    }

    fn files(&self, pid: u32, look: &mut Inspection<'_>) -> io::Result<()> {
        let mut files = vec![
            ("", "root".to_owned(), ProcessUse::RootDirectory),
            ("", "cwd".to_owned(), ProcessUse::WorkingDirectory),
        ];
        let descriptors = self.0.list(&format!("{pid}/fd"))?.into_iter();
        files.extend(descriptors.map(|fd| ("fd/", fd, ProcessUse::OpenFile)));
        all_of(files.into_iter().map(|(directory, name, how)| {
            self.entry(pid, directory, &name, how, look)
        }))
    }

    fn mappings(&self, pid: u32, look: &mut Inspection<'_>) -> io::Result<()> {
        let names = self.0.list(&format!("{pid}/object"))?;
        all_of(names.iter().map(|name| {
            if name == "a.out" {
                return self.entry(
                    pid,
                    "object/",
                    name,
                    ProcessUse::Program,
                    look,
                );
            }
            // The others are `<type>.<major>.<minor>.<inode>`.
            let mut numbers = name.rsplit('.').skip(1).map(str::parse);
            let (Some(Ok(minor)), Some(Ok(major))) =
                (numbers.next(), numbers.next())
            else {
                return self.entry(
                    pid,
                    "object/",
                    name,
                    ProcessUse::Mapping,
                    look,
                );
            };
            let device = illumos_device(major, minor);
            look.saw(ProcessUse::Mapping, Target::Filesystem(device));
            self.path(pid, name, device, ProcessUse::Mapping, look)
        }))
    }
}

impl<P: Procfs> Illumos<P> {
    fn entry(
        &self,
        pid: u32,
        directory: &str,
        name: &str,
        how: ProcessUse,
        look: &mut Inspection<'_>,
    ) -> io::Result<()> {
        match self.0.stat(&format!("{pid}/{directory}{name}")) {
            Ok(file) => {
                look.saw_devices(how, file);
                self.path(pid, name, file.st_dev, how, look)
            }
            Err(errno) => unless_harmless(errno),
        }
    }

    /// Looks at a file's path if it may be in a snapshot, which the mount
    /// table hides, or if datasets are plain directories.
    fn path(
        &self,
        pid: u32,
        name: &str,
        device: u64,
        how: ProcessUse,
        look: &mut Inspection<'_>,
    ) -> io::Result<()> {
        let listed = &look.targets.listed;
        let mut same_driver = listed.range(device >> 32 << 32..);
        let is_snapshot = !listed.contains_key(&device)
            && same_driver.next().is_some_and(|(other, is_zfs)| {
                *is_zfs && other >> 32 == device >> 32
            });
        if !is_snapshot && !listed.is_empty() {
            return Ok(());
        }
        match self.0.read_link(&format!("{pid}/path/{name}")) {
            Ok(path) if is_snapshot => {
                let path = String::from_utf8_lossy(&path);
                for (at, _) in path.match_indices("/.zfs/snapshot/") {
                    let dataset = if at == 0 { "/" } else { &path[..at] };
                    look.saw(how, Target::SnapshotsOf(dataset.into()));
                }
            }
            Ok(path) => look.saw_path(how, &path),
            Err(Errno::NAMETOOLONG) if !is_snapshot => {
                look.saw(how, Target::Nameless(device));
            }
            Err(errno) => return unless_harmless(errno),
        }
        Ok(())
    }
}

/// Runs every step, so that one that fails hides nothing that the others see.
fn all_of(steps: impl Iterator<Item = io::Result<()>>) -> io::Result<()> {
    steps.map(unless_gone).fold(Ok(()), Result::and)
}

/// A file that cannot be described is not in a mounted pool: ZFS fails only
/// once it has been unmounted by force, as a destroyed snapshot always is. What
/// is passed on are the errors that say nothing about the file.
fn unless_harmless(errno: Errno) -> io::Result<()> {
    match errno {
        Errno::ACCESS | Errno::PERM | Errno::NAMETOOLONG => Err(errno.into()),
        Errno::NOMEM | Errno::AGAIN | Errno::INTR => Err(errno.into()),
        _ => Ok(()),
    }
}
