//! Reading a process from Linux's `/proc`.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use super::errors::unless_gone;
use super::inspection::{Inspection, System};
use super::targets::Target;
use crate::count::ProcessUse;
use crate::mounts::system::{parse_device, parse_mountinfo};

pub(super) struct Linux;

impl System for Linux {
    fn processes(&self) -> io::Result<Vec<u32>> {
        numbered_entries("/proc")
    }

    fn command(&self, pid: u32) -> Option<String> {
        let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
    }

    fn files(&self, pid: u32, seen: &mut Inspection<'_>) -> io::Result<()> {
        inspect_process(pid, seen, files)
    }

    fn mappings(&self, pid: u32, seen: &mut Inspection<'_>) -> io::Result<()> {
        inspect_process(pid, seen, mappings)
    }

    fn zvol_directory(&self) -> &'static str {
        "dev/zvol"
    }

    /// The major number of zvols is configurable, so every device is reported.
    fn reports_only_zvols(&self) -> bool {
        false
    }
}

/// `inspect` takes a thread's directory, and fails with "not found" if the
/// thread exits before the end.
fn inspect_process(
    pid: u32,
    seen: &mut Inspection<'_>,
    inspect: fn(&str, &mut Inspection<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let process = format!("/proc/{pid}");
    // Once the first thread has exited, only the others show what is held.
    if !unless_gone(inspect(&process, seen).map(|()| true))? {
        for thread in numbered_entries(&format!("{process}/task"))? {
            let directory = format!("{process}/task/{thread}");
            if !unless_gone(inspect(&directory, seen).map(|()| true))? {
                seen.uses.is_incomplete |= is_stuck_exiting(&directory);
            }
        }
    }
    discard_reused_numbers(&process, seen);
    Ok(())
}

fn files(thread: &str, seen: &mut Inspection<'_>) -> io::Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let dir = fs::open(thread, flags, Mode::empty())?;
    link(&dir, c"root", ProcessUse::RootDirectory, seen)?;
    // A kernel thread has no program.
    unless_gone(link(&dir, c"exe", ProcessUse::Program, seen))?;
    let descriptors = fs::openat(&dir, c"fd", flags, Mode::empty())?;
    for entry in fs::Dir::read_from(&descriptors)? {
        let entry = entry?;
        let name = entry.file_name();
        if !name.to_bytes().starts_with(b".") {
            unless_gone(link(&descriptors, name, ProcessUse::OpenFile, seen))?;
        }
    }
    link(&dir, c"cwd", ProcessUse::WorkingDirectory, seen)
}

/// Each line is `addresses permissions offset major:minor inode path`.
fn mappings(thread: &str, seen: &mut Inspection<'_>) -> io::Result<()> {
    let maps = std::fs::read(format!("{thread}/maps"))?;
    if maps.is_empty() {
        return Err(Errno::SRCH.into());
    }
    let mut previous = None;
    for line in maps.split(|&byte| byte == b'\n') {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let file = fields.nth(3).zip(fields.nth(1));
        let Some((device, path)) = file.filter(|_| file != previous) else {
            continue;
        };
        previous = file;
        if let Some(device) = parse_device(device, 16) {
            record_filesystem(ProcessUse::Mapping, device, seen);
        }
        if seen.targets.has_directories {
            record_path(ProcessUse::Mapping, path.trim_ascii_start(), seen);
        }
    }
    Ok(())
}

/// Reports the file that one of a thread's links, such as `cwd`, leads to.
fn link(
    dir: &OwnedFd,
    name: &CStr,
    how: ProcessUse,
    seen: &mut Inspection<'_>,
) -> io::Result<()> {
    let mut is_path_too_long = false;
    if seen.targets.has_directories {
        let mut path = [0; 4096];
        match fs::readlinkat_raw(dir, name, &mut path) {
            Ok(len) => record_path(how, &path[..len], seen),
            Err(Errno::NAMETOOLONG) => is_path_too_long = true,
            Err(errno) => return Err(errno.into()),
        }
    }
    // This flag keeps the kernel from asking a file server, which may be hung.
    match fs::statx(dir, name, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE) {
        Ok(stat) => {
            let device = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
            record_filesystem(how, device, seen);
            if is_path_too_long {
                seen.record(how, Target::PathTooLong(device));
            }
            if let FileType::BlockDevice | FileType::CharacterDevice =
                FileType::from_raw_mode(stat.stx_mode.into())
            {
                let (major, minor) = (stat.stx_rdev_major, stat.stx_rdev_minor);
                seen.record_device(how, fs::makedev(major, minor));
            }
        }
        // A filesystem that has shut down refuses even that.
        Err(_) => {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let file = fs::openat(dir, name, flags, Mode::empty())?;
            seen.record(how, Target::Mount(mount_id(&file)?));
        }
    }
    Ok(())
}

/// A filesystem may be on a zvol, and then it has the zvol's device number.
fn record_filesystem(how: ProcessUse, device: u64, seen: &mut Inspection<'_>) {
    seen.record(how, Target::Filesystem(device));
    seen.record_device(how, device);
}

/// Linux adds " (deleted)" to an unlinked file's path, but a real name can end
/// that way too, so both readings are recorded.
fn record_path(how: ProcessUse, path: &[u8], seen: &mut Inspection<'_>) {
    for path in path.strip_suffix(b" (deleted)").into_iter().chain([path]) {
        seen.record_path(how, OsStr::from_bytes(path).as_ref());
    }
}

/// Finds the id of an open file's mount without asking its filesystem.
fn mount_id(file: &OwnedFd) -> io::Result<u64> {
    let path = format!("/proc/thread-self/fdinfo/{}", file.as_raw_fd());
    let id = std::fs::read_to_string(path)?
        .lines()
        .find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or(io::ErrorKind::InvalidData.into())
}

/// An exiting thread stops showing its files before it closes them, and a close
/// can wait for a disk. This reads the `stat` file, whose fields after the
/// command's name start with the thread's state and have its flags seventh.
fn is_stuck_exiting(thread: &str) -> bool {
    const PF_EXITING: u32 = 0x4;
    let stat = std::fs::read(format!("{thread}/stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let is_in_disk_wait = fields.next() == Some("D");
    let flags = fields.nth(5).and_then(|flags| flags.parse::<u32>().ok());
    is_in_disk_wait && flags.is_some_and(|flags| flags & PF_EXITING != 0)
}

/// A device that has left our mount table may still be a lazily unmounted
/// dataset, or its number may have passed to a filesystem in another mount
/// namespace. In the second case the process's own table lists it, with a source
/// outside the pool, and the process is not a holder.
fn discard_reused_numbers(process: &str, seen: &mut Inspection<'_>) {
    let (unlisted, uses) = (&seen.targets.unlisted, &mut seen.uses.targets);
    if uses.iter().any(|(target, _)| unlisted.contains_key(target))
        && let Ok(table) = std::fs::read(format!("{process}/mountinfo"))
        && let Ok(mounts) = parse_mountinfo(&table)
    {
        let pool =
            |source: &str| source.split(['/', '@']).next().map(str::to_owned);
        uses.retain(|(target, _)| {
            let mut same = mounts
                .iter()
                .filter(|mount| *target == Target::Filesystem(mount.device));
            unlisted.get(target).is_none_or(|source| {
                same.all(|mount| pool(&mount.source) == pool(source))
            })
        });
    }
}

fn numbered_entries(dir: &str) -> io::Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for entry in std::fs::read_dir(dir)? {
        let name = entry?.file_name();
        numbers.extend(name.to_str().and_then(|n| n.parse::<u32>().ok()));
    }
    Ok(numbers)
}
