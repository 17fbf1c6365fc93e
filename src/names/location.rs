//! Locations. The calls that check a new path or name are in `checks`.

use std::fmt;
use std::sync::Arc;

use camino::Utf8PathBuf;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DatasetName, DiskId, DiskSpec, PoolName};

/// A place on a disk, which does not hold the disk.
///
/// Use it for map keys, logs, JSON and remembered choices. To use the place
/// again, lease [`Location::disk`] and call
/// [`ManagedDisk::path`](crate::ManagedDisk::path).
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let consumer = sled.registry().consumer("example");
/// let lease = consumer.lease_any(DatasetName::DEBUG)?;
/// let chosen = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?.location();
/// lease.release();
///
/// let lease = consumer.lease(chosen.disk())?;
/// lease.disk().path(&chosen)?.write("later").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Parts", into = "Parts")]
#[schemars(transparent)]
pub struct Location(pub(super) Arc<Parts>);

/// A disk, a dataset on it, and a path relative to that dataset.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Location")]
pub(super) struct Parts {
    disk: DiskId,
    pool: PoolName,
    dataset: DatasetName,
    pub(super) snapshot: Option<String>,
    // Plain names joined by single slashes: invariant 5 rests on this.
    #[schemars(with = "String")]
    pub(super) path: Utf8PathBuf,
}

impl Location {
    /// The root of a dataset. Whether there is one is checked when it is used.
    pub fn new(disk: DiskId, pool: PoolName, dataset: DatasetName) -> Self {
        let path = Utf8PathBuf::new();
        Self(Arc::new(Parts { disk, pool, dataset, snapshot: None, path }))
    }

    pub(crate) fn root(disk: &DiskSpec, dataset: DatasetName) -> Self {
        Self::new(disk.id(), disk.pool(), dataset)
    }

    /// The disk.
    pub fn disk(&self) -> DiskId {
        self.0.disk
    }

    /// The disk's pool.
    pub fn pool(&self) -> PoolName {
        self.0.pool
    }

    /// The dataset.
    pub fn dataset(&self) -> &DatasetName {
        &self.0.dataset
    }

    /// The snapshot of the dataset, if the location is in one.
    pub fn snapshot(&self) -> Option<&str> {
        self.0.snapshot.as_deref()
    }

    /// The path from the dataset's root, which is empty at the root.
    pub fn relative_path(&self) -> &str {
        self.0.path.as_str()
    }

    /// The last component, or `None` at the dataset's root.
    pub fn file_name(&self) -> Option<&str> {
        self.0.path.file_name()
    }

    /// The last component without its extension, as in std.
    pub fn file_stem(&self) -> Option<&str> {
        self.0.path.file_stem()
    }

    /// The last component's extension, as in std.
    pub fn extension(&self) -> Option<&str> {
        self.0.path.extension()
    }

    /// The enclosing directory, or `None` at the dataset's root.
    pub fn parent(&self) -> Option<Self> {
        Some(self.with_path(self.0.path.parent()?.to_owned()))
    }

    /// Whether `name`, in this directory, leads to other datasets with no mount
    /// point to say so. Making a directory in `.zfs` would take a snapshot.
    pub(crate) fn reserves(&self, name: &str) -> bool {
        self.relative_path().is_empty()
            && (name == ".zfs" || (name == "pool" && self.is_in_global_zone()))
    }

    pub(crate) fn is_in_global_zone(&self) -> bool {
        self.pool() == PoolName::Ramdisk
            && *self.dataset() == DatasetName::GLOBAL_ZONE
    }

    /// Appends a name that the kernel listed, which needs no check.
    pub(crate) fn listed(&self, name: &str) -> Self {
        self.with_path(self.0.path.join(name))
    }

    /// The root of the same dataset or snapshot.
    pub(crate) fn dataset_root(&self) -> Self {
        self.with_path(Utf8PathBuf::new())
    }

    pub(crate) fn is_on(&self, disk: &DiskSpec) -> bool {
        (self.disk(), self.pool()) == (disk.id(), disk.pool())
    }

    /// Whether both are in one dataset, or in one snapshot of it.
    pub(crate) fn shares_dataset(&self, other: &Self) -> bool {
        (self.disk(), self.dataset(), self.snapshot())
            == (other.disk(), other.dataset(), other.snapshot())
    }

    /// Whether this is `outer` or is below it in the same dataset.
    pub fn starts_with(&self, outer: &Self) -> bool {
        let (path, outer_path) = (self.relative_path(), outer.relative_path());
        let is_below = |rest: &str| {
            rest.is_empty() || outer_path.is_empty() || rest.starts_with('/')
        };
        path.strip_prefix(outer_path).is_some_and(is_below)
            && self.shares_dataset(outer)
    }

    /// The innermost dataset that the real path could lead into, since any of
    /// its directories may be a nested dataset's mount point.
    pub(crate) fn innermost_dataset(&self) -> DatasetName {
        let mut dataset = self.dataset().clone();
        for name in self.0.path.iter().filter(|_| self.snapshot().is_none()) {
            match dataset.child(name) {
                Ok(child) => dataset = child,
                Err(_) => break,
            }
        }
        dataset
    }

    /// Like `innermost_dataset`, except that a mount point belongs to the
    /// dataset that it is in, so that it can be removed once it is empty.
    pub(crate) fn enclosing_dataset(&self) -> DatasetName {
        self.parent().as_ref().unwrap_or(self).innermost_dataset()
    }

    /// If this is a zone's root, the directory that `zoneadm` mounts it on.
    pub(crate) fn zone_mount_point(&self) -> Option<Self> {
        let parent = match self.pool() {
            PoolName::Ramdisk => DatasetName::RAMDISK_ZONE,
            _ => DatasetName::ZONE,
        };
        let (outer, zone) = self.dataset().as_str().rsplit_once('/')?;
        let is_root = self.snapshot().is_none() && self.parent().is_none();
        (is_root && outer == parent.as_str())
            .then(|| Self::new(self.disk(), self.pool(), parent).listed(zone))
    }

    /// The name that `zfs` knows the dataset or snapshot by.
    ///
    /// For the [global zone](DatasetName::GLOBAL_ZONE) this is `rpool/ROOT`, the
    /// parent of the boot environments. Ask `zfs` which of those is at `/`.
    pub fn zfs_name(&self) -> String {
        let name = format!("{}/{}", self.pool(), self.dataset());
        match self.snapshot() {
            Some(snapshot) => format!("{name}@{snapshot}"),
            None => name,
        }
    }

    pub(super) fn with_path(&self, path: Utf8PathBuf) -> Self {
        let Parts { disk, pool, .. } = *self.0;
        let (dataset, snapshot) =
            (self.0.dataset.clone(), self.0.snapshot.clone());
        Self(Arc::new(Parts { disk, pool, dataset, snapshot, path }))
    }
}

impl From<Location> for Parts {
    fn from(location: Location) -> Self {
        Arc::unwrap_or_clone(location.0)
    }
}

/// `[pool/dataset] path`, which no system call can open (invariant 6).
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.zfs_name())?;
        match self.relative_path() {
            "" => Ok(()),
            path => write!(f, " {}", path.escape_debug()),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
