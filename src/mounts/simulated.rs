//! The test sled's mount table, whose mounts are plain directories.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::CWD;

use super::stat::{FileId, Stat};
use super::table::{Mount, Owner, Table};
use super::{Mounts, Source};

#[derive(Default)]
pub(crate) struct SimulatedTable(Mutex<Mounted>);

#[derive(Default)]
struct Mounted {
    table: Arc<Table>,
    /// The directories that count as mount points.
    boundaries: Arc<BTreeSet<FileId>>,
}

impl SimulatedTable {
    /// What a registry needs in order to believe this table.
    pub(crate) fn mounts(self: &Arc<Self>, root: Utf8PathBuf) -> Arc<Mounts> {
        Mounts::with_source(root, Source::Simulated(self.clone()))
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        self.0.lock().unwrap().table.clone()
    }

    pub(super) fn boundaries(&self) -> Arc<BTreeSet<FileId>> {
        self.0.lock().unwrap().boundaries.clone()
    }

    /// Lists the directory `point` as the dataset that `zfs_name` names.
    pub(crate) fn add(&self, zfs_name: String, point: &Utf8Path) {
        let stat = Stat::at(CWD, point.as_str()).expect("the directory exists");
        let Mounted { table, boundaries } = &mut *self.0.lock().unwrap();
        Arc::make_mut(boundaries).insert(stat.id);
        Arc::make_mut(table).mounts.push(Mount {
            owner: Owner::by_source(&zfs_name),
            source: zfs_name,
            point: point.into(),
            ..Mount::default()
        });
    }

    /// Takes a dataset off the list, before its directory is moved away.
    pub(crate) fn remove(&self, zfs_name: &str, point: &Utf8Path) {
        let stat = Stat::at(CWD, point.as_str());
        let Mounted { table, boundaries } = &mut *self.0.lock().unwrap();
        Arc::make_mut(table).mounts.retain(|mount| mount.source != zfs_name);
        if let Ok(stat) = stat {
            Arc::make_mut(boundaries).remove(&stat.id);
        }
    }
}
