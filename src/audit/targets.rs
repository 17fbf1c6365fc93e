//! What a scan looks for: the devices and directories that belong to each
//! scope.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use camino::Utf8PathBuf;
use rustix::fs::FileType;

use super::Scope;
use super::lookup::PoolLookup;
use crate::mounts::Remembered;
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
    pub(super) remembered: Remembered,
}

/// Something that a process can be seen to use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    /// Any file with this `st_dev`.
    Filesystem(u64),
    /// Any file on the mount with this Linux id, whose `stat` fails.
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
    /// The source of each filesystem that is wanted, and is not in the table.
    pub(super) unlisted: BTreeMap<Target, String>,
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
            let remembered = view.remembered.by_device.values();
            let known = first_mounts.values().copied().chain(remembered);
            for mount in known.filter(is_ours) {
                devices.insert(mount.device);
                wanted.push(Target::Mount(mount.id));
                if !targets.listed.contains_key(&mount.device) {
                    let target = Target::Filesystem(mount.device);
                    targets.unlisted.insert(target, mount.source.clone());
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

    pub(super) fn contains(&self, target: &Target) -> bool {
        self.scopes.contains_key(target)
    }

    pub(super) fn scopes_of(&self, target: &Target) -> &BTreeSet<usize> {
        &self.scopes[target]
    }
}

impl Target {
    pub(super) fn device(kind: FileType, number: u64) -> Option<Self> {
        match kind {
            FileType::BlockDevice => Some(Self::BlockDevice(number)),
            FileType::CharacterDevice => Some(Self::CharacterDevice(number)),
            _ => None,
        }
    }
}
