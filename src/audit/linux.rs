//! A process as Linux shows it in `/proc`.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use super::inspection::{Devices, Inspection};
use super::scan::System;
use super::targets::Target;
use super::unless_gone;
use crate::count::ProcessUse;
use crate::mounts::system::{mount_id, parse_device, parse_mountinfo};

pub(super) struct Linux;

impl System for Linux {
    fn volume_links(&self) -> &'static [&'static str] {
        &["dev/zvol"]
    }

    fn processes(&self) -> io::Result<Vec<u32>> {
        numbered_entries("/proc")
    }

    fn command(&self, pid: u32) -> Option<String> {
        let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
    }

    fn files(&self, pid: u32, look: &mut Inspection<'_>) -> io::Result<()> {
        inspect_process(pid, look, files)
    }

    fn mappings(&self, pid: u32, look: &mut Inspection<'_>) -> io::Result<()> {
        inspect_process(pid, look, mappings)
    }
}

/// `inspect` takes a thread's directory, and fails with "not found" if the
/// thread exits before the end.
fn inspect_process(
    pid: u32,
    look: &mut Inspection<'_>,
    inspect: fn(&str, &mut Inspection<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let process = format!("/proc/{pid}");
    // Once the first thread has exited, only the others show what is held.
    if !unless_gone(inspect(&process, look).map(|()| true))? {
        let threads = numbered_entries(&format!("{process}/task"))?;
        for thread in threads.into_iter().filter(|thread| *thread != pid) {
            unless_gone(inspect(&format!("{process}/task/{thread}"), look))?;
        }
    }
    discard_reused_numbers(&process, look);
    Ok(())
}

fn files(thread: &str, look: &mut Inspection<'_>) -> io::Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let dir = fs::open(thread, flags, Mode::empty())?;
    link(&dir, c"root", ProcessUse::RootDirectory, look)?;
    // A kernel thread has no program.
    unless_gone(link(&dir, c"exe", ProcessUse::Program, look))?;
    let descriptors = fs::openat(&dir, c"fd", flags, Mode::empty())?;
    for entry in fs::Dir::read_from(&descriptors)? {
        let entry = entry?;
        let name = entry.file_name();
        if !name.to_bytes().starts_with(b".") {
            unless_gone(link(&descriptors, name, ProcessUse::OpenFile, look))?;
        }
    }
    link(&dir, c"cwd", ProcessUse::WorkingDirectory, look)
}

/// Each line is `addresses permissions offset major:minor inode path`.
fn mappings(thread: &str, look: &mut Inspection<'_>) -> io::Result<()> {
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
            look.saw(ProcessUse::Mapping, Target::Filesystem(device));
        }
        if look.targets.has_directories {
            look.saw_path(ProcessUse::Mapping, path.trim_ascii_start());
        }
    }
    Ok(())
}

fn link(
    dir: &OwnedFd,
    name: &CStr,
    how: ProcessUse,
    look: &mut Inspection<'_>,
) -> io::Result<()> {
    let mut is_nameless = false;
    if look.targets.has_directories {
        let mut path = [0; 4096];
        match fs::readlinkat_raw(dir, name, &mut path) {
            Ok(len) => look.saw_path(how, &path[..len]),
            Err(Errno::NAMETOOLONG) => is_nameless = true,
            Err(errno) => return Err(errno.into()),
        }
    }
    if !look.targets.has_devices && !is_nameless {
        return Ok(());
    }
    // Without a sync, a filesystem whose server is hung is not asked.
    let wanted = StatxFlags::TYPE;
    match fs::statx(dir, name, AtFlags::STATX_DONT_SYNC, wanted) {
        Ok(stat) => {
            let st_dev = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
            let st_rdev = fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor);
            let kind = FileType::from_raw_mode(stat.stx_mode.into());
            look.saw_devices(how, Devices { kind, st_dev, st_rdev });
            if is_nameless {
                look.saw(how, Target::Nameless(st_dev));
            }
        }
        // A filesystem that has shut down refuses even that.
        Err(_) => {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let file = fs::openat(dir, name, flags, Mode::empty())?;
            look.saw(how, Target::Mount(mount_id(file)?));
        }
    }
    Ok(())
}

/// A number that is not in our table may be a lazily unmounted dataset's, or may
/// have passed to a filesystem in another mount namespace. If so, the process's
/// own table lists it, with a source outside the pool.
fn discard_reused_numbers(process: &str, look: &mut Inspection<'_>) {
    let unlisted = &look.targets.unlisted;
    if look.found.iter().any(|(target, _)| unlisted.contains_key(target))
        && let Ok(table) = std::fs::read(format!("{process}/mountinfo"))
        && let Ok(mounts) = parse_mountinfo(&table)
    {
        let pool =
            |source: &str| source.split(['/', '@']).next().map(str::to_owned);
        look.found.retain(|(target, _)| {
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
