//! A mount table, and which dataset each of its mounts is.

use std::path::{Path, PathBuf};

use camino::Utf8Path;

use crate::names::{DatasetName, Location, PoolName};

#[derive(Clone, Default)]
pub(crate) struct Table {
    /// Oldest first.
    pub(crate) mounts: Vec<Mount>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Mount {
    /// Linux only.
    pub(crate) id: u64,
    pub(crate) device: u64,
    pub(crate) source: String,
    pub(crate) point: PathBuf,
    /// The part of the filesystem that a bind or loopback mount shows. Empty
    /// for the whole of it.
    pub(crate) subdirectory: PathBuf,
    pub(crate) is_zfs: bool,
    pub(crate) owner: Option<Owner>,
}

/// The dataset or snapshot that a mount is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Owner {
    pub(crate) pool: PoolName,
    /// `None` for the pool's top dataset.
    pub(crate) dataset: Option<DatasetName>,
    pub(crate) snapshot: Option<String>,
    /// Whether the source says so. If not, the filesystem is not ZFS and stands
    /// in for the dataset whose usual place it has.
    pub(crate) is_named: bool,
}

impl Table {
    /// Works out the owner of each mount.
    pub(crate) fn new(root: &Utf8Path, mut mounts: Vec<Mount>) -> Self {
        for mount in &mut mounts {
            mount.owner = Owner::by_source(&mount.source).or_else(|| {
                Owner::by_place(root, &mount.point).filter(|_| !mount.is_zfs)
            });
        }
        Self { mounts }
    }

    /// The mounts that show the root of a location's dataset.
    pub(super) fn roots_of(&self, location: &Location) -> Vec<&Mount> {
        let mut mounts: Vec<_> =
            self.mounts.iter().filter(|m| m.is_root_of(location)).collect();
        // A stand-in does not serve for a dataset that is itself mounted,
        // whether elsewhere or beneath it.
        if mounts.iter().any(|mount| mount.is_named()) {
            mounts.retain(|mount| mount.is_named());
        }
        mounts
    }

    /// Where a location's dataset is mounted, the best place first.
    pub(super) fn places<'a>(
        &'a self,
        location: &Location,
        usual: &Utf8Path,
    ) -> impl Iterator<Item = &'a Utf8Path> + use<'a> {
        let mut mounts = self.roots_of(location);
        mounts.sort_by_key(|mount| mount.point != usual);
        mounts.into_iter().filter_map(|mount| Utf8Path::from_path(&mount.point))
    }

    /// The mount that a path leads into. A later one covers an earlier one,
    /// except that those from `root` upwards cover nothing, since Linux lists
    /// mounts that were moved into place at boot before the root.
    pub(super) fn holding(&self, root: &Path, path: &Path) -> Option<&Mount> {
        self.mounts.iter().rfind(|mount| {
            path.starts_with(&mount.point) && !root.starts_with(&mount.point)
        })
    }
}

impl Mount {
    /// The location's dataset or snapshot, where no table has shown it.
    pub(super) fn unlisted(location: &Location, id: u64, device: u64) -> Self {
        let source = location.zfs_name();
        let owner = Owner::by_source(&source);
        Self { id, device, source, owner, ..Self::default() }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.subdirectory.as_os_str().is_empty()
    }

    pub(crate) fn is_named(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.is_named)
    }

    /// Whether the root of the location's dataset is at this mount's point.
    fn is_root_of(&self, location: &Location) -> bool {
        self.owner.as_ref().is_some_and(|owner| {
            owner.pool == location.pool()
                && owner.dataset.as_ref() == Some(location.dataset())
                && owner.snapshot.is_none()
                && (self.is_whole() || !owner.is_named)
        })
    }
}

impl Owner {
    /// From `pool`, `pool/name` or either with `@snapshot`.
    pub(super) fn by_source(source: &str) -> Option<Self> {
        let (name, snapshot) = match source.split_once('@') {
            Some((name, snapshot)) => (name, Some(snapshot.to_owned())),
            None => (source, None),
        };
        let (pool, dataset) = name.split_once('/').unwrap_or((name, ""));
        let (pool, dataset) = (pool.parse().ok()?, dataset.parse().ok());
        Some(Self { pool, dataset, snapshot, is_named: true })
    }

    fn by_place(root: &Utf8Path, point: &Path) -> Option<Self> {
        let point = Utf8Path::from_path(point)?;
        let pool = PoolName::containing(point.strip_prefix(root).ok()?);
        let name = point.strip_prefix(pool.directory(root)).ok()?;
        let dataset = name.as_str().parse().ok();
        Some(Self { pool, dataset, snapshot: None, is_named: false })
    }
}
