//! What a scan looks for: the devices and directories that belong to each
//! scope.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{self, FileType};

use super::Scope;
use super::workers::Progress;
use crate::count::ProcessUse;
use crate::mounts::table::{Mount, Table};
use crate::names::{DatasetName, PoolName};

/// What is known of the mounts when a scan begins.
pub(super) struct MountView {
    pub(super) root: Utf8PathBuf,
    /// False where datasets are plain directories.
    pub(super) are_real: bool,
    pub(super) table: Arc<Table>,
    /// Why `table` is an old one.
    pub(super) error: Option<io::Error>,
    pub(super) remembered: Vec<Mount>,
}

/// Something that a process can be seen to use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    /// Any file with this `st_dev`.
    Filesystem(u64),
    /// Any file on the mount with this Linux id.
    Mount(u64),
    /// Any file whose path starts with this.
    Directory(PathBuf),
    /// Any file with this `st_dev` whose path is too long to be given.
    Nameless(u64),
    /// Any snapshot of the dataset that is mounted here.
    SnapshotsOf(PathBuf),
    BlockDevice(u64),
    CharacterDevice(u64),
}

#[derive(Default)]
pub(super) struct Targets {
    /// The indexes of the scopes that each belongs to.
    scopes: BTreeMap<Target, BTreeSet<usize>>,
    /// Whether a file's path is worth asking for.
    pub(super) has_directories: bool,
    /// Whether its `stat` is.
    pub(super) has_devices: bool,
    /// Every device in the table, and whether it is ZFS. Empty where datasets
    /// are plain directories.
    pub(super) listed: BTreeMap<u64, bool>,
    /// The source of each filesystem that is wanted, and has left the table.
    pub(super) unlisted: BTreeMap<u64, String>,
}

/// What has to be looked up about a pool, which may block.
#[derive(Default)]
pub(super) struct PoolLookup {
    /// Where datasets are plain directories: the pool's, as the kernel spells
    /// it, and the device that it is on.
    directory: Option<(PathBuf, u64)>,
    /// By name within the pool.
    volumes: Vec<(PathBuf, Target)>,
}

/// One look at one process.
pub(super) struct Inspection<'a> {
    pub(super) targets: &'a Targets,
    pub(super) progress: &'a Progress,
    pub(super) found: BTreeSet<(Target, ProcessUse)>,
}

impl Targets {
    pub(super) fn new(
        view: &MountView,
        scopes: &[Scope],
        pools: &BTreeMap<PoolName, PoolLookup>,
    ) -> Self {
        let mut targets = Self::default();
        let mounts = &view.table.mounts;
        // A filesystem's first mount says whose it is. The rest are binds.
        let mut first_mounts = BTreeMap::new();
        for mount in mounts.iter().filter(|_| view.are_real) {
            first_mounts.entry(mount.device).or_insert(mount);
            targets.listed.insert(mount.device, mount.is_zfs);
        }
        first_mounts.retain(|_, mount| mount.is_named() || mount.is_whole());

        for (index, Scope { pool, dataset }) in scopes.iter().enumerate() {
            let is_ours = |m: &&Mount| m.is_within(*pool, dataset.as_ref());
            let lookup = pools.get(pool);
            let mut wanted = lookup.map_or(Vec::new(), |l| l.targets(dataset));
            if !view.are_real {
                let points = mounts.iter().filter(is_ours).map(|m| &m.point);
                wanted.extend(points.cloned().map(Target::Directory));
                targets.add(index, wanted);
                continue;
            }

            let mut devices = BTreeSet::new();
            let known = first_mounts.values().copied().chain(&view.remembered);
            for mount in known.filter(is_ours) {
                devices.insert(mount.device);
                wanted.push(Target::Mount(mount.id));
                if !targets.listed.contains_key(&mount.device) {
                    targets.unlisted.insert(mount.device, mount.source.clone());
                }
            }
            let (own, foreign): (Vec<_>, Vec<_>) =
                mounts.iter().partition(|m| devices.contains(&m.device));
            wanted.extend(devices.into_iter().map(Target::Filesystem));
            for mount in &own {
                wanted.push(Target::Mount(mount.id));
                wanted.push(Target::SnapshotsOf(mount.point.clone()));
            }
            // Whoever uses another filesystem through a mount in the scope
            // keeps that mount there, and so keeps the scope mounted.
            let own: BTreeSet<_> = own.iter().map(|m| &*m.point).collect();
            let is_inside = |mount: &&Mount| {
                is_ours(mount)
                    || mount.point.ancestors().any(|a| own.contains(a))
            };
            let inside = foreign.into_iter().filter(is_inside);
            wanted.extend(inside.map(|m| Target::Directory(m.point.clone())));
            if *pool == PoolName::Ramdisk
                && dataset.iter().all(|name| *name == DatasetName::GLOBAL_ZONE)
            {
                wanted.push(Target::Directory(view.root.clone().into()));
            }
            targets.add(index, wanted);
        }
        targets
    }

    fn add(&mut self, scope: usize, wanted: Vec<Target>) {
        for target in wanted {
            match target {
                Target::Directory(_) => self.has_directories = true,
                Target::Nameless(_) => {}
                _ => self.has_devices = true,
            }
            self.scopes.entry(target).or_default().insert(scope);
        }
    }

    pub(super) fn scopes_of(&self, target: &Target) -> &BTreeSet<usize> {
        &self.scopes[target]
    }
}

impl PoolLookup {
    /// `volume_links` are the directories that have a tree of links for each
    /// pool, relative to `/`. All of `scopes` that are in `pool` are served.
    pub(super) fn new(
        root: &Utf8Path,
        are_real: bool,
        volume_links: &[&str],
        pool: PoolName,
        scopes: &[Scope],
    ) -> io::Result<Self> {
        let mut lookup = Self::default();
        if !are_real {
            let resolved = resolve(pool.directory(root).as_std_path());
            let failed = super::failed_to("resolve the pool's directory");
            lookup.directory = Some(resolved.map_err(failed)?);
        }
        // On illumos a listing reads the pool and sets up each zvol that it
        // meets, so list no more than is needed.
        let mut listings = BTreeSet::new();
        for scope in scopes.iter().filter(|scope| scope.pool == pool) {
            let name =
                Path::new(scope.dataset.as_ref().map_or("", |d| d.as_str()));
            for root in [root.as_std_path(), Path::new("/")] {
                for links in volume_links {
                    let links = root.join(links).join(pool.to_string());
                    // A zvol's partitions and snapshots are beside it.
                    let parent =
                        name.parent().filter(|_| links.join(name).is_symlink());
                    let name = parent.unwrap_or(name);
                    listings.insert((links.join(name), name));
                }
            }
        }
        for (directory, name) in listings {
            let added = lookup.add_volumes(&directory, name);
            added.map_err(super::failed_to("list the pool's zvols"))?;
        }
        Ok(lookup)
    }

    fn add_volumes(&mut self, directory: &Path, name: &Path) -> io::Result<()> {
        let entries = super::unless_gone(directory.read_dir().map(Some))?;
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            let (path, name) = (entry.path(), name.join(entry.file_name()));
            if super::unless_gone(entry.file_type().map(|t| t.is_dir()))? {
                self.add_volumes(&path, &name)?;
            } else if let Some(stat) =
                super::unless_gone(fs::stat(&path).map(Some))?
            {
                let kind = FileType::from_raw_mode(stat.st_mode);
                let device = Target::device(kind, stat.st_rdev as _);
                self.volumes.extend(device.map(|device| (name, device)));
            }
        }
        Ok(())
    }

    fn targets(&self, dataset: &Option<DatasetName>) -> Vec<Target> {
        let outer = dataset.as_ref().map_or("", DatasetName::as_str);
        let mut targets = Vec::new();
        if let Some((directory, device)) = &self.directory {
            let directory = directory.iter().chain(Path::new(outer)).collect();
            targets.push(Target::Directory(directory));
            targets.push(Target::Nameless(*device));
        }
        for (name, device) in &self.volumes {
            if is_volume_within(&name.to_string_lossy(), outer) {
                targets.push(device.clone());
                // A filesystem on the zvol uses it too.
                if let Target::BlockDevice(number) = device {
                    targets.push(Target::Filesystem(*number));
                }
            }
        }
        targets
    }
}

/// A zvol's snapshots have links named `zvol@snapshot`, and on Linux its
/// partitions have `zvol-part1`.
fn is_volume_within(link: &str, outer: &str) -> bool {
    let is_partition = |rest: &str| {
        rest.strip_prefix("-part").is_some_and(|n| n.parse::<u8>().is_ok())
    };
    link.strip_prefix(outer).is_some_and(|rest| {
        outer.is_empty()
            || rest.is_empty()
            || rest.starts_with(['/', '@'])
            || is_partition(rest)
    })
}

/// Canonicalizes as much of `path` as exists, and gives that part's device.
fn resolve(path: &Path) -> io::Result<(PathBuf, u64)> {
    let whole = path.canonicalize().and_then(|path| {
        let device = fs::stat(&path)?.st_dev;
        Ok((path, device as _))
    });
    match (whole, path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name)))
            if error.kind() == io::ErrorKind::NotFound =>
        {
            resolve(parent).map(|(parent, device)| (parent.join(name), device))
        }
        (whole, _) => whole,
    }
}

impl Target {
    fn device(kind: FileType, number: u64) -> Option<Self> {
        match kind {
            FileType::BlockDevice => Some(Self::BlockDevice(number)),
            FileType::CharacterDevice => Some(Self::CharacterDevice(number)),
            _ => None,
        }
    }
}

/// What `stat` says that a file is, and is on.
#[derive(Clone, Copy)]
pub(super) struct Devices {
    pub(super) kind: FileType,
    pub(super) st_dev: u64,
    pub(super) st_rdev: u64,
}

impl Inspection<'_> {
    pub(super) fn saw(&mut self, how: ProcessUse, target: Target) {
        self.progress.step();
        if self.targets.scopes.contains_key(&target) {
            self.found.insert((target, how));
        }
    }

    pub(super) fn saw_devices(&mut self, how: ProcessUse, file: Devices) {
        self.saw(how, Target::Filesystem(file.st_dev));
        if let Some(device) = Target::device(file.kind, file.st_rdev) {
            self.saw(how, device);
        }
    }

    pub(super) fn saw_path(&mut self, how: ProcessUse, path: &[u8]) {
        // Linux marks an unlinked file so.
        let unmarked = path.strip_suffix(b" (deleted)");
        for path in unmarked.into_iter().chain([path]) {
            for directory in Path::new(OsStr::from_bytes(path)).ancestors() {
                self.saw(how, Target::Directory(directory.to_owned()));
            }
        }
    }
}
