//! The audit on Linux: every process's links and mappings in `/proc`.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags, StatxFlags};

use super::mountinfo::{self, parse_device};
use super::scope::{
    Findings, Scope, Uses, inspect_processes, numbered_entries, unless_gone,
};
use crate::count::ProcessUse;

struct Matcher<'a> {
    scope: &'a Scope<'a>,
    devices: BTreeSet<u64>,
    mount_ids: BTreeSet<u64>,
    /// Some of the scope is not a filesystem of its own.
    by_path: bool,
}

pub(super) fn scan(scope: &Scope<'_>) -> io::Result<Findings> {
    let table = mountinfo::remember(scope.disk, &scope.pool_directory)?;
    let mut seen = scope.disk.mounts_seen.lock().unwrap().clone();
    seen.retain(|_, mount| mount.name.starts_with(scope.dataset));
    let mut within =
        table.iter().filter(|m| m.mount_point.starts_with(&scope.directory));
    let by_path =
        !table.iter().any(|mount| mount.mount_point == scope.directory)
            || within.any(|mount| !seen.contains_key(&mount.device));
    let matcher = Matcher {
        scope,
        mount_ids: seen.values().map(|mount| mount.mount_id).collect(),
        devices: seen.into_keys().collect(),
        by_path,
    };
    inspect_processes(Path::new("/proc"), |pid| matcher.process(pid), command)
}

fn command(pid: u32) -> Option<String> {
    let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

impl Matcher<'_> {
    fn process(&self, pid: u32) -> io::Result<Uses> {
        if let Some(uses) =
            unless_gone(self.thread(&format!("/proc/{pid}")).map(Some))?
        {
            return Ok(uses);
        }
        // Once the first thread has exited, only the others show what is held.
        let mut uses = Uses::new();
        for thread in numbered_entries(Path::new(&format!("/proc/{pid}/task")))?
        {
            uses.extend(unless_gone(
                self.thread(&format!("/proc/{pid}/task/{thread}")),
            )?);
        }
        Ok(uses)
    }

    /// Fails with "not found" if the thread exits before the end.
    fn thread(&self, path: &str) -> io::Result<Uses> {
        let open_dir = |path: &str| {
            fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        };
        let dir = open_dir(path)?;
        let mut uses = Uses::new();
        let mut note = |kind, used: bool| uses.extend(used.then_some(kind));
        note(ProcessUse::RootDirectory, self.link(&dir, c"root")?);
        // A kernel thread has no program.
        note(ProcessUse::Program, unless_gone(self.link(&dir, c"exe"))?);
        note(
            ProcessUse::OpenFile,
            self.descriptors(&open_dir(&format!("{path}/fd"))?)?,
        );
        note(
            ProcessUse::Mapping,
            self.mappings(&std::fs::read(format!("{path}/maps"))?),
        );
        note(ProcessUse::WorkingDirectory, self.link(&dir, c"cwd")?);
        Ok(uses)
    }

    fn descriptors(&self, dir: &OwnedFd) -> io::Result<bool> {
        for entry in fs::Dir::read_from(dir)? {
            let entry = entry?;
            let name = entry.file_name();
            if !name.to_bytes().starts_with(b".")
                && unless_gone(self.link(dir, name))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Each line is `addresses permissions offset major:minor inode path`.
    fn mappings(&self, maps: &[u8]) -> bool {
        maps.split(|&byte| byte == b'\n').any(|line| {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let device =
                fields.nth(3).and_then(|field| parse_device(field, 16));
            let path = fields.nth(1).unwrap_or_default().trim_ascii_start();
            device.is_some_and(|device| self.devices.contains(&device))
                || (self.by_path && self.scope.has_path(path))
        })
    }

    fn link(&self, dir: &OwnedFd, name: &CStr) -> io::Result<bool> {
        if self.by_path && self.has_target(dir, name)? {
            return Ok(true);
        } else if self.devices.is_empty() {
            return Ok(false);
        }
        // Without a sync, a filesystem whose server is hung is not asked.
        match fs::statx(
            dir,
            name,
            AtFlags::STATX_DONT_SYNC,
            StatxFlags::empty(),
        ) {
            Ok(stat) => {
                let device =
                    fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
                Ok(self.devices.contains(&device))
            }
            // A filesystem that has shut down refuses even this.
            Err(_) => Ok(self.has_target(dir, name)?
                || self.mount_ids.contains(&mount_id(dir, name)?)),
        }
    }

    fn has_target(&self, dir: &OwnedFd, name: &CStr) -> io::Result<bool> {
        let mut target = [0; 4096];
        match fs::readlinkat_raw(dir, name, &mut target) {
            Ok(len) => Ok(self.scope.has_path(&target[..len])),
            Err(rustix::io::Errno::NAMETOOLONG) => {
                self.shares_device(dir, name)
            }
            Err(errno) => Err(errno.into()),
        }
    }

    /// The kernel gives no path over 4,096 bytes, so only the device is known.
    /// Any such file on the scope's filesystem might be in scope (invariant
    /// 10).
    fn shares_device(&self, dir: &OwnedFd, name: &CStr) -> io::Result<bool> {
        let device = fs::statat(dir, name, AtFlags::empty())?.st_dev;
        Ok(fs::stat(&self.scope.directory)?.st_dev == device)
    }
}

/// The mount that a link leads to, found without asking its filesystem.
fn mount_id(dir: &OwnedFd, name: &CStr) -> io::Result<u64> {
    let target =
        fs::openat(dir, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let info = std::fs::read_to_string(format!(
        "/proc/self/fdinfo/{}",
        target.as_raw_fd()
    ))?;
    let id = info
        .lines()
        .find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or(io::ErrorKind::InvalidData.into())
}
