//! What a scan looks for: the filesystems and directories of each scope.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use camino::Utf8PathBuf;

use super::scopes::{Scope, ScopeIndex};
use crate::mounts::table::{Mount, Table};
use crate::names::{DatasetName, PoolName};

/// What is known of the mounts when a scan begins.
pub(super) struct MountView {
    pub(super) root: Utf8PathBuf,
    /// False if datasets are plain directories.
    pub(super) are_real: bool,
    pub(super) table: Arc<Table>,
    /// Why the table could not be read, in which case `table` is an old one.
    pub(super) error: Option<io::Error>,
    /// Filesystems that were once mounted, and may be in use after a lazy
    /// unmount.
    pub(super) remembered: Vec<Mount>,
}

/// Something that a process can be seen to use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    /// Any file with this `st_dev`.
    Filesystem(u64),
    /// Any file on the mount with this Linux id, if its `stat` fails.
    Mount(u64),
    /// Any file whose path starts with this.
    Directory(PathBuf),
    /// Any file with this `st_dev` whose path is too long for the kernel to
    /// give. It may be in a wanted directory.
    PathTooLong(u64),
    /// Any snapshot of the dataset that is mounted here.
    SnapshotsOf(PathBuf),
}

#[derive(Default)]
pub(super) struct Targets {
    /// The indexes of the scopes that each target belongs to.
    scopes: BTreeMap<Target, BTreeSet<usize>>,
    /// Whether any target is a directory, so that paths are worth reading.
    pub(super) has_directories: bool,
    /// Every device in the mount table. Empty if datasets are plain directories.
    pub(super) is_zfs_by_device: BTreeMap<u64, bool>,
    /// The source of each wanted filesystem that has left the mount table.
    pub(super) unlisted: BTreeMap<Target, String>,
}

/// The directory that stands in for a pool, if datasets are plain directories.
pub(super) struct PoolDirectory {
    /// The path as the kernel would give it, with no symlinks.
    path: PathBuf,
    filesystem: u64,
}

impl Targets {
    /// The targets of scopes whose datasets are real mounts.
    pub(super) fn of_mounts(view: &MountView, scopes: &[Scope]) -> Self {
        let mut targets = Self::default();
        let mounts = &view.table.mounts;
        // A filesystem's first mount says whose it is. The rest are binds.
        let mut first_mounts = BTreeMap::new();
        for mount in mounts {
            first_mounts.entry(mount.device).or_insert(mount);
            targets.is_zfs_by_device.insert(mount.device, mount.is_zfs);
        }
        first_mounts.retain(|_, mount| mount.is_named() || mount.is_whole());

        let scope_index = ScopeIndex::new(scopes);
        for mount in first_mounts.into_values().chain(&view.remembered) {
            let filesystem = Target::Filesystem(mount.device);
            for index in scope_index.covering_mount(mount) {
                targets.add(index, filesystem.clone());
                targets.add(index, Target::Mount(mount.id));
                if !targets.is_zfs_by_device.contains_key(&mount.device) {
                    let source = mount.source.clone();
                    targets.unlisted.insert(filesystem.clone(), source);
                }
            }
        }

        // Every mount of a scope's filesystem, such as a bind, is in the scope.
        let mut scopes_at = BTreeMap::<&Path, BTreeSet<usize>>::new();
        for mount in mounts {
            for index in targets.scopes_of(&Target::Filesystem(mount.device)) {
                targets.add(index, Target::Mount(mount.id));
                targets.add(index, Target::SnapshotsOf(mount.point.clone()));
                scopes_at.entry(&mount.point).or_default().insert(index);
            }
        }

        // A process that uses another filesystem through a mount inside a scope
        // keeps that mount in place, and so keeps the scope mounted.
        for mount in mounts {
            let owners = targets.scopes_of(&Target::Filesystem(mount.device));
            let above =
                mount.point.ancestors().filter_map(|a| scopes_at.get(a));
            let mut enclosing = scope_index.covering_mount(mount);
            enclosing.extend(above.flatten());
            for index in enclosing.into_iter().filter(|i| !owners.contains(i)) {
                targets.add(index, Target::Directory(mount.point.clone()));
            }
        }

        for (index, scope) in scopes.iter().enumerate() {
            if scope.pool == PoolName::Ramdisk
                && scope.dataset.iter().all(|d| *d == DatasetName::GLOBAL_ZONE)
            {
                targets.add(index, Target::Directory(view.root.clone().into()));
            }
        }
        targets
    }

    /// The targets of scopes whose datasets are plain directories.
    pub(super) fn of_directories(
        view: &MountView,
        scopes: &[Scope],
        pools: &BTreeMap<PoolName, io::Result<PoolDirectory>>,
    ) -> Self {
        let mut targets = Self::default();
        for (index, scope) in scopes.iter().enumerate() {
            if let Ok(pool) = &pools[&scope.pool] {
                let mut path = pool.path.clone();
                path.extend(scope.dataset.iter().map(DatasetName::as_str));
                targets.add(index, Target::Directory(path));
                targets.add(index, Target::PathTooLong(pool.filesystem));
            }
        }
        // A test's simulated table can put a dataset anywhere.
        let scope_index = ScopeIndex::new(scopes);
        for mount in &view.table.mounts {
            for index in scope_index.covering_mount(mount) {
                targets.add(index, Target::Directory(mount.point.clone()));
            }
        }
        targets
    }

    fn add(&mut self, scope: usize, target: Target) {
        self.has_directories |= matches!(target, Target::Directory(_));
        self.scopes.entry(target).or_default().insert(scope);
    }

    pub(super) fn contains(&self, target: &Target) -> bool {
        self.scopes.contains_key(target)
    }

    pub(super) fn scopes_of(&self, target: &Target) -> BTreeSet<usize> {
        self.scopes.get(target).cloned().unwrap_or_default()
    }
}

impl PoolDirectory {
    /// Resolves as much of `path` as exists. This can block.
    pub(super) fn resolve(path: &Path) -> io::Result<Self> {
        let whole = path.canonicalize().and_then(|path| {
            Ok(Self { filesystem: path.metadata()?.dev(), path })
        });
        match (whole, path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name)))
                if error.kind() == io::ErrorKind::NotFound =>
            {
                let parent = Self::resolve(parent)?;
                Ok(Self { path: parent.path.join(name), ..parent })
            }
            (whole, _) => whole,
        }
    }
}
