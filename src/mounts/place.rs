//! From an absolute path to the dataset that holds it.

use std::io;
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};

use super::table::{Owner, Table};
use super::{Mounts, Source};
use crate::count::Gate;
use crate::names::{
    DatasetName, DiskId, Error, ErrorKind, Fault, Location, PoolName, Result,
};

/// Where a path is, as far as can be told without the registry.
pub(crate) struct Place {
    pub(crate) pool: PoolName,
    dataset: Dataset,
    snapshot: Option<String>,
    /// From the dataset's root if that is known, else from the pool's.
    rest: Utf8PathBuf,
}

enum Dataset {
    Known(DatasetName),
    /// Plain directories do not show where a dataset starts.
    InnermostOffered,
    NotMounted,
}

impl Place {
    pub(super) fn find(
        mounts: &Mounts,
        table: io::Result<Arc<Table>>,
        absolute: &Utf8Path,
    ) -> Result<Self> {
        if absolute.iter().any(|name| name == "..") {
            return Err(ErrorKind::PathEscapes.error("locate a path".into()));
        }
        let table =
            table.map_err(|error| Fault::from(error).error("locate a path"))?;
        let root = mounts.root();
        let mount = table.holding(root.as_std_path(), absolute.as_std_path());
        if let Some(mount) = mount
            && let Some(owner) = mount.owner.clone()
            && let Owner { pool, dataset: Some(name), snapshot, .. } = owner
            && let Some(shown) = Utf8Path::from_path(&mount.subdirectory)
            && let Ok(below) = absolute.strip_prefix(&mount.point)
        {
            let rest =
                if owner.is_named { shown.join(below) } else { below.into() };
            let dataset = Dataset::Known(name);
            return Ok(Self { pool, dataset, snapshot, rest });
        }

        let not_a_disk =
            |_| ErrorKind::NotADisk.error_quoting("locate", absolute.as_str());
        let pool = absolute.strip_prefix(root).map(PoolName::containing);
        let pool = pool.map_err(not_a_disk)?;
        let rest = absolute.iter().skip(pool.directory(root).iter().count());
        let dataset = match (&mounts.source, pool, mount) {
            (Source::Directories, ..) => Dataset::InnermostOffered,
            (_, PoolName::Ramdisk, None) => {
                Dataset::Known(DatasetName::GLOBAL_ZONE)
            }
            _ => Dataset::NotMounted,
        };
        Ok(Self { pool, dataset, snapshot: None, rest: rest.collect() })
    }

    /// The location on `disk`, which has this pool and this gate.
    pub(crate) fn location(
        &self,
        disk: DiskId,
        gate: &Gate,
    ) -> Result<Location> {
        self.location_among(disk, &gate.offered())
    }

    /// Like `location`, but a dataset that the table names need not be offered.
    pub(crate) fn location_if_mounted(
        &self,
        disk: DiskId,
        gate: &Gate,
    ) -> Result<Location> {
        match &self.dataset {
            Dataset::Known(name) => {
                self.location_among(disk, std::slice::from_ref(name))
            }
            _ => self.location(disk, gate),
        }
    }

    fn location_among(
        &self,
        disk: DiskId,
        offered: &[DatasetName],
    ) -> Result<Location> {
        let found = self.in_dataset(offered);
        let (dataset, rest) = found.ok_or_else(|| self.not_usable())?;
        let root = Location::new(disk, self.pool, dataset);
        let in_snapshots = rest.strip_prefix(".zfs/snapshot").ok();
        let mut names = in_snapshots.unwrap_or("".into()).iter();
        match (&self.snapshot, names.next()) {
            (Some(name), _) => root.in_snapshot(name)?.join(rest),
            (_, Some(name)) => root.in_snapshot(name)?.join(names.as_path()),
            _ => root.join(rest),
        }
    }

    /// The error for when no disk in use has this pool.
    pub(crate) fn unmanaged(&self) -> Error {
        let kind = self.refusal(ErrorKind::UnmanagedDisk);
        kind.error(format!("locate a path in {}", self.pool))
    }

    fn not_usable(&self) -> Error {
        let kind = self.refusal(match self.dataset {
            Dataset::NotMounted => ErrorKind::NotMounted,
            _ => ErrorKind::NotOffered,
        });
        let pool = self.pool;
        match &self.dataset {
            Dataset::Known(name) => {
                kind.error(format!("locate a path in {pool}/{name}"))
            }
            _ => kind.error_quoting(
                format!("locate in {pool} the path"),
                self.rest.as_str(),
            ),
        }
    }

    /// Every path outside the pools' directories is taken to be the ramdisk's,
    /// and most are in none of its datasets.
    fn refusal(&self, usual: ErrorKind) -> ErrorKind {
        if self.pool == PoolName::Ramdisk { ErrorKind::NotADisk } else { usual }
    }

    /// The dataset, if it is offered or nested in an offer, and the path in it.
    fn in_dataset(
        &self,
        offered: &[DatasetName],
    ) -> Option<(DatasetName, &Utf8Path)> {
        let if_offered = |name: &DatasetName| {
            let is_offered = offered.iter().any(|outer| name.is_within(outer));
            is_offered.then(|| (name.clone(), self.rest.as_path()))
        };
        match &self.dataset {
            Dataset::Known(name) => if_offered(name),
            Dataset::NotMounted => None,
            Dataset::InnermostOffered => {
                let holding = offered.iter().filter_map(|name| {
                    Some((name, self.rest.strip_prefix(name.as_str()).ok()?))
                });
                match holding.max() {
                    Some((name, rest)) => Some((name.clone(), rest)),
                    None if self.pool == PoolName::Ramdisk => {
                        if_offered(&DatasetName::GLOBAL_ZONE)
                    }
                    None => None,
                }
            }
        }
    }
}
