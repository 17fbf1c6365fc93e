//! An illumos that exists only in memory, written from the kernel's source. It
//! has a mount table, a `/proc` and a `/dev/zvol`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use rustix::io::Errno;
use uuid::Uuid;

use crate::audit::files::{FileInfo, Files};
use crate::mounts::system::{illumos_device, read_mnttab};
use crate::mounts::table::Table;
use crate::names::PoolName;

pub const A: PoolName = PoolName::External(Uuid::from_u128(0xa));
pub const B: PoolName = PoolName::External(Uuid::from_u128(0xb));
const ZFS_MAJOR: u32 = 270;
const DEVFS: u64 = 558 << 32;

// ZFS's minor numbers. Zvols have the low ones.
pub const UFS_ZVOL: u32 = 1;
pub const ROOT: u32 = 0x10002;
pub const A_DEBUG: u32 = 0x10003;
pub const A_ZONE: u32 = 0x10004;
pub const B_DEBUG: u32 = 0x10005;
pub const B_DATA: u32 = 0x10006;
pub const SNAPSHOT: u32 = 0x10007;

fn mnttab() -> String {
    let zfs = |name: String, point: &str, minor: u32| {
        let device = ZFS_MAJOR << 18 | minor;
        format!(
            "{name}\t{point}\tzfs\trw,nodevices,dev={device:x}\t1700000000\n"
        )
    };
    [
        zfs("rpool/ROOT/ramdisk".into(), "/", ROOT),
        "swap\t/tmp\ttmpfs\txattr,dev=8bc0002\t1700000000\n".into(),
        zfs(format!("{A}/crypt/debug"), "/a/with\ttab", A_DEBUG),
        zfs(format!("{A}/crypt/zone/oxz"), "/a/oxz", A_ZONE),
        zfs(format!("{B}/crypt/debug"), "/b/debug", B_DEBUG),
        zfs(format!("{B}/crypt/data"), "/a/oxz/root/data", B_DATA),
        "/usr\t/a/oxz/root/usr\tlofs\tro,zone=oxz,dev=4390002\t1700000000\n"
            .into(),
        "/b/debug/x\t/a/oxz/root/x\tlofs\tzone=oxz,dev=4390005\t1700000000\n"
            .into(),
        format!("/dev/zvol/dsk/{B}/ufs\t/mnt\tufs\tdev=4380001\t1700000000\n"),
        "half a line, after a newline in a mount point\n".into(),
    ]
    .concat()
}

pub fn table() -> Table {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, mnttab()).unwrap();
    Table::new("/".into(), read_mnttab(file.path()).unwrap())
}

/// Makes a pid that is above any real one, since this process is listed too.
pub fn pid(n: u32) -> u32 {
    (1 << 30) + n
}

/// A `psinfo_t` for the command `sh`.
pub fn psinfo(contract: i32) -> Vec<u8> {
    let mut record = vec![0; 416];
    record[136..138].copy_from_slice(b"sh");
    record[280..284].copy_from_slice(&contract.to_ne_bytes());
    record
}

/// A `prmap_t` for a mapping of the named object.
pub fn prmap(name: &str) -> Vec<u8> {
    let mut record = vec![0xff; 104];
    record[16..80].fill(0);
    record[16..][..name.len()].copy_from_slice(name.as_bytes());
    record
}

/// An entry below `/proc/<pid>`.
#[derive(Clone)]
pub enum Entry {
    /// A file on the filesystem with this minor number, and what the link of the
    /// same name in `path` gives.
    File(u32, Result<&'static str, Errno>),
    /// The device with this ZFS minor number. Zero is `/dev/zfs`.
    Device(u32),
    /// `/dev/zfs`, opened so that it has a minor number of its own.
    ClonedControl(u32),
    Fails(Errno),
    /// Listing or reading it blocks until [`Sim::recover`].
    Hangs,
}

/// A file that is known by its device alone.
pub fn on(minor: u32) -> Entry {
    Entry::File(minor, Err(Errno::NOMEM))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    /// It is waiting for a thread or a close, and shows only `psinfo`.
    Begun,
    /// It has closed everything, and its parent has not reaped it.
    Zombie,
}

#[derive(Clone, Default)]
pub struct Sim(Arc<(Mutex<Kernel>, Condvar)>);

#[derive(Default)]
pub struct Kernel {
    pub processes: BTreeMap<u32, BTreeMap<String, Entry>>,
    pub exits: BTreeMap<u32, Exit>,
    /// These processes begin to exit once their descriptors have been listed.
    pub exit_after_listing: BTreeSet<u32>,
    /// Each dataset's ZFS name, with its minor number if it is a zvol.
    pub datasets: BTreeMap<String, Option<u32>>,
    pub suspended: Option<PoolName>,
    /// Whether a listing under `/dev/zvol` blocks until [`Sim::recover`].
    pub zvol_listings_hang: bool,
    /// How many lookups and listings there have been under `/dev/zvol`.
    pub zvol_calls: usize,
}

impl Sim {
    pub fn with(
        entries: impl IntoIterator<Item = (u32, &'static str, Entry)>,
    ) -> Self {
        let sim = Self::default();
        let mut kernel = sim.kernel();
        kernel.processes.insert(std::process::id(), BTreeMap::new());
        for (n, name, entry) in entries {
            let process = kernel.processes.entry(pid(n)).or_default();
            process.insert(name.into(), entry);
        }
        drop(kernel);
        sim
    }

    pub fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.0.0.lock().unwrap()
    }

    /// Creates a dataset and its ancestors. It is a zvol if it has a `minor`.
    pub fn create(&self, pool: PoolName, name: &str, minor: Option<u32>) {
        let (name, mut kernel) = (format!("{pool}/{name}"), self.kernel());
        for (end, _) in name.match_indices('/') {
            kernel.datasets.insert(name[..end].into(), None);
        }
        kernel.datasets.insert(name, minor);
    }

    /// Ends every hang.
    pub fn recover(&self) {
        let mut kernel = self.kernel();
        kernel.zvol_listings_hang = false;
        for process in kernel.processes.values_mut() {
            process.retain(|_, entry| !matches!(entry, Entry::Hangs));
        }
        self.0.1.notify_all();
    }

    /// Looks up a path in `/proc`, and returns the pid, the rest of the path
    /// and the process's entries.
    fn process<'p>(
        &self,
        path: &'p Path,
    ) -> io::Result<(u32, &'p str, BTreeMap<String, Entry>)> {
        let path = path.strip_prefix("/proc").unwrap().to_str().unwrap();
        let (pid, name) = path.split_once('/').unwrap();
        let pid = pid.parse().unwrap();
        let hangs = |kernel: &mut Kernel| {
            matches!(kernel.processes[&pid].get(name), Some(Entry::Hangs))
        };
        let kernel = self.0.1.wait_while(self.kernel(), hangs).unwrap();
        if kernel.exits.contains_key(&pid) && name != "psinfo" {
            return Err(Errno::NOENT.into());
        }
        match kernel.processes[&pid].get(name) {
            Some(Entry::Fails(errno)) => Err((*errno).into()),
            _ => Ok((pid, name, kernel.processes[&pid].clone())),
        }
    }
}

impl Kernel {
    /// A suspended pool still has its own directory, but nothing in it.
    fn is_visible(&self, dataset: &str) -> bool {
        self.suspended.is_none_or(|p| !dataset.starts_with(&format!("{p}/")))
    }
}

/// The ZFS name that a path under `/dev/zvol/dsk` stands for.
fn dataset_at(path: &Path) -> Option<&str> {
    path.strip_prefix("/dev/zvol/dsk").ok()?.to_str()
}

fn device(minor: u32) -> FileInfo {
    let device = Some(illumos_device(ZFS_MAJOR, minor));
    FileInfo { filesystem: DEVFS, device, is_directory: false, hard_links: 1 }
}

impl Files for Sim {
    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        if directory == Path::new("/proc") {
            let kernel = self.kernel();
            return Ok(kernel.processes.keys().map(u32::to_string).collect());
        } else if let Some(parent) = dataset_at(directory) {
            let hangs = |kernel: &mut Kernel| kernel.zvol_listings_hang;
            let mut kernel = self.0.1.wait_while(self.kernel(), hangs).unwrap();
            kernel.zvol_calls += 1;
            let prefix = format!("{parent}/");
            let prefix = prefix.trim_start_matches('/');
            let names = kernel.datasets.range(prefix.to_owned()..);
            let below = names
                .filter(|(name, _)| kernel.is_visible(name))
                .map_while(|(name, _)| name.strip_prefix(prefix));
            return Ok(below
                .filter(|n| !n.contains('/'))
                .map(Into::into)
                .collect());
        }
        let (pid, name, entries) = self.process(directory)?;
        // A listing of `object` or `path` can freeze the process.
        assert_eq!(name, "fd");
        let mut kernel = self.kernel();
        if kernel.exit_after_listing.remove(&pid) {
            kernel.exits.insert(pid, Exit::Begun);
        }
        let descriptors = entries.keys().filter_map(|n| n.strip_prefix("fd/"));
        Ok(descriptors.map(Into::into).collect())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (pid, name, entries) = self.process(path)?;
        if name == "psinfo" {
            let is_zombie =
                self.kernel().exits.get(&pid) == Some(&Exit::Zombie);
            return Ok(psinfo(if is_zombie { -1 } else { 42 }));
        }
        assert_eq!(name, "map");
        let objects = entries.keys().filter_map(|n| n.strip_prefix("object/"));
        Ok(objects.chain([""]).flat_map(prmap).collect())
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let (_, name, entries) = self.process(path)?;
        let names = ["", "fd/", "object/"].map(|to| name.replace("path/", to));
        match names.iter().find_map(|name| entries.get(name)) {
            Some(Entry::File(_, link)) => Ok((*link)?.into()),
            _ => Err(Errno::NOENT.into()),
        }
    }

    fn stat(&self, path: &Path) -> io::Result<FileInfo> {
        if path == Path::new("/dev/zfs") {
            return Ok(device(0));
        } else if let Some(name) = dataset_at(path) {
            let mut kernel = self.kernel();
            kernel.zvol_calls += 1;
            let dataset = kernel.datasets.get(name);
            return match dataset.filter(|_| kernel.is_visible(name)) {
                Some(Some(minor)) => Ok(device(*minor)),
                None if !name.is_empty() => Err(Errno::NOENT.into()),
                _ => Ok(FileInfo { is_directory: true, ..FileInfo::default() }),
            };
        }
        let (_, name, entries) = self.process(path)?;
        match entries.get(name) {
            Some(Entry::File(minor, _)) => Ok(FileInfo {
                filesystem: illumos_device(ZFS_MAJOR, *minor),
                ..FileInfo::default()
            }),
            Some(Entry::Device(minor)) => Ok(device(*minor)),
            Some(Entry::ClonedControl(minor)) => {
                Ok(FileInfo { hard_links: 0, ..device(*minor) })
            }
            _ => Err(Errno::NOENT.into()),
        }
    }
}
