//! From an absolute path to the dataset that holds it.

use camino::{Utf8Path, Utf8PathBuf};

use super::table::Owner;
use super::{Mounts, Reading, Source};
use crate::names::{
    DatasetName, DiskId, ErrorKind, Fault, Location, PoolName, Result,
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
        reading: Reading,
        absolute: &Utf8Path,
    ) -> Result<Self> {
        if absolute.iter().any(|name| name == "..") {
            return Err(ErrorKind::PathEscapes.error("locate a path".into()));
        }
        let table = reading
            .fresh_or_last()
            .map_err(|error| Fault::from(error).error("locate a path"))?;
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

    /// The location on `disk`, which has this pool and offers these datasets.
    pub(crate) fn location(
        &self,
        disk: DiskId,
        offered: &[DatasetName],
    ) -> Result<Location> {
        let (dataset, rest) = self.in_dataset(offered).ok_or_else(|| {
            let kind = match self.pool {
                // Most of the root is no dataset of the ramdisk's.
                PoolName::Ramdisk => ErrorKind::NotADisk,
                _ => ErrorKind::NotMounted,
            };
            match &self.dataset {
                Dataset::Known(name) => {
                    kind.error(format!("locate a path in {}/{name}", self.pool))
                }
                _ => kind.error_quoting(
                    format!("locate in {} the path", self.pool),
                    self.rest.as_str(),
                ),
            }
        })?;
        let root = Location::new(disk, self.pool, dataset);
        let in_snapshots = rest.strip_prefix(".zfs/snapshot").ok();
        let mut names = in_snapshots.unwrap_or("".into()).iter();
        match (&self.snapshot, names.next()) {
            (Some(name), _) => root.in_snapshot(name)?.join(rest),
            (_, Some(name)) => root.in_snapshot(name)?.join(names.as_path()),
            _ => root.join(rest),
        }
    }

    fn in_dataset(
        &self,
        offered: &[DatasetName],
    ) -> Option<(DatasetName, &Utf8Path)> {
        let whole = |name: &DatasetName| {
            let is_offered = offered.iter().any(|outer| name.is_within(outer));
            is_offered.then(|| (name.clone(), self.rest.as_path()))
        };
        match &self.dataset {
            Dataset::Known(name) => whole(name),
            Dataset::NotMounted => None,
            Dataset::InnermostOffered => {
                let holding = offered.iter().filter_map(|name| {
                    Some((name, self.rest.strip_prefix(name.as_str()).ok()?))
                });
                match holding.max() {
                    Some((name, rest)) => Some((name.clone(), rest)),
                    None if self.pool == PoolName::Ramdisk => {
                        whole(&DatasetName::GLOBAL_ZONE)
                    }
                    None => None,
                }
            }
        }
    }
}
