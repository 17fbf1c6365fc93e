//! Simulated ZFS: datasets that are directories, and a mount table for them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex};

use camino::{Utf8Path, Utf8PathBuf};
use camino_tempfile::Utf8TempDir;
use slog::Logger;
use uuid::Uuid;

use crate::mounts::Mounts;
use crate::mounts::simulated::SimulatedTable;
use crate::{
    Audit, DatasetName, DiskId, Location, PoolName, Recovery, Registry,
    RegistryConfig,
};

/// Simulated pools in a temporary directory. Clones share them, so that one can
/// move into an owner's closure, and the last to be dropped removes them.
///
/// A registry over them refuses what production's would: a dataset that is not
/// mounted, a path that crosses into another, another's dataset in its place.
/// The methods are those of `zfs` and `zpool`, and take the same names. Unlike
/// those, they do not check for open files.
///
/// ```
/// use disk_lease::{DatasetName, DiskSpec, ErrorKind, testing::TestPools};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let log = slog::Logger::root(slog::Discard, slog::o!());
///
/// let pools = TestPools::new();
/// let (registry, recovery) = pools.registry(&log);
/// let ramdisk = DiskSpec::ramdisk();
/// registry.adopt(ramdisk.clone())?;
/// registry.offer_dataset(ramdisk.id(), DatasetName::RAMDISK_ZONE).await?;
///
/// let lease = registry.consumer("example").lease(ramdisk.id())?;
/// let file = lease.disk().dataset(DatasetName::RAMDISK_ZONE)?.join("file")?;
/// assert_eq!(file.write("x").await.unwrap_err().kind(), ErrorKind::NotMounted);
/// pools.create("rpool/zone")?;
/// file.write("x").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TestPools {
    pub(super) config: RegistryConfig,
    mounts: Arc<Mounts>,
    table: Arc<SimulatedTable>,
    /// By ZFS name.
    datasets: Arc<Mutex<BTreeMap<String, Dataset>>>,
    _dir: Arc<Utf8TempDir>,
}

struct Dataset {
    mount_point: Utf8PathBuf,
    is_mounted: bool,
    /// Where it keeps its files while unmounted, and the directory that it
    /// covers while mounted.
    hidden: Utf8PathBuf,
}

impl TestPools {
    /// Pools with no datasets.
    ///
    /// # Panics
    ///
    /// If there is no temporary directory.
    #[expect(clippy::new_without_default, reason = "it makes a directory")]
    pub fn new() -> Self {
        Self::with_config(|_| {})
    }

    pub(super) fn with_config(
        configure: impl FnOnce(&mut RegistryConfig),
    ) -> Self {
        let dir = camino_tempfile::tempdir().expect("a temporary directory");
        let mut config = RegistryConfig {
            root: dir.path().to_owned(),
            require_mounts: false,
            ..Default::default()
        };
        if !Audit::NATIVE_IS_SUPPORTED {
            config.audit = Audit::Off;
        }
        configure(&mut config);
        config.root = config.root.canonicalize_utf8().expect("the root exists");
        let table = Arc::<SimulatedTable>::default();
        let mounts = view_of_mounts(&config, &table);
        let (datasets, _dir) = (Arc::default(), Arc::new(dir));
        Self { config, mounts, table, datasets, _dir }
    }

    /// A new registry that knows nothing yet, as after a restart.
    ///
    /// # Panics
    ///
    /// If no thread can be started.
    pub fn registry(&self, log: &Logger) -> (Registry, Recovery) {
        let mounts = view_of_mounts(&self.config, &self.table);
        Registry::with_mounts(log, self.config.clone(), mounts)
            .expect("a thread can be started")
    }

    /// The directory that stands for `/`, and holds the global zone's files.
    pub fn root(&self) -> &Utf8Path {
        &self.config.root
    }

    /// The real path of a location, for tests that look behind the API.
    pub fn real_path(&self, location: &Location) -> Utf8PathBuf {
        // A registry's reads of the table are its own, and do not reach here.
        self.mounts.read_blocking();
        self.mounts.real_path(location)
    }

    /// Creates and mounts a dataset, and gives its directory: below that of the
    /// nearest dataset that encloses it, or else in its pool's.
    ///
    /// # Errors
    ///
    /// If the name is invalid or taken, or the mount would cover another.
    pub fn create(&self, name: &str) -> io::Result<Utf8PathBuf> {
        let (pool, dataset) = DatasetName::parse_zfs_name(name)?;
        let datasets = self.datasets.lock().unwrap();
        let inherited = name.rmatch_indices('/').find_map(|(end, _)| {
            Some(datasets.get(&name[..end])?.mount_point.join(&name[end + 1..]))
        });
        drop(datasets);
        let usual = || pool.directory(self.root()).join(dataset.as_str());
        let mount_point = inherited.unwrap_or_else(usual);
        self.create_at(name, &mount_point).map(|()| mount_point)
    }

    /// Like [`create`](Self::create), at a chosen place below the
    /// [root](Self::root), as for a dataset that is delegated to a zone.
    ///
    /// # Errors
    ///
    /// As for `create`, and if the place is outside the root.
    pub fn create_at(
        &self,
        name: &str,
        mount_point: &Utf8Path,
    ) -> io::Result<()> {
        DatasetName::parse_zfs_name(name)?;
        let mut datasets = self.datasets.lock().unwrap();
        if datasets.contains_key(name) {
            return Err(refuse(ErrorKind::AlreadyExists, name, "exists"));
        } else if !mount_point
            .parent()
            .is_some_and(|p| p.starts_with(self.root()))
            || mount_point.iter().any(|name| name == "..")
        {
            let why = "must be mounted below the root";
            return Err(refuse(ErrorKind::InvalidInput, name, why));
        }
        let hidden =
            self.root().join(format!("pool/.hidden/{}", Uuid::new_v4()));
        fs::create_dir_all(&hidden)?;
        let mount_point = mount_point.to_owned();
        let mut dataset = Dataset { mount_point, is_mounted: false, hidden };
        self.set_mounted(name, &mut dataset, true)?;
        datasets.insert(name.to_owned(), dataset);
        Ok(())
    }

    /// Takes the snapshot `pool/dataset@name`, by copying. The global zone's
    /// files are `rpool/ROOT`.
    ///
    /// # Errors
    ///
    /// If the name is invalid or taken, or the dataset is not mounted.
    pub fn snapshot(&self, name: &str) -> io::Result<()> {
        let (live, copy) = self.snapshot_directories(name)?;
        fs::create_dir_all(live.join(".zfs/snapshot"))?;
        let table = self.table.table();
        let (control, pools) = (live.join(".zfs"), self.root().join("pool"));
        let is_mount = |dir: &Path| table.mounts.iter().any(|m| m.point == dir);
        let is_reserved = |path: &Path| path == control || path == pools;
        copy_tree(live.as_ref(), copy.as_ref(), &is_mount, &is_reserved)
    }

    /// Destroys a snapshot, or a dataset with those nested in it.
    ///
    /// # Errors
    ///
    /// If there is none, or some other dataset is mounted inside it.
    pub fn destroy(&self, name: &str) -> io::Result<()> {
        if name.contains('@') {
            return fs::remove_dir_all(self.snapshot_directories(name)?.1);
        }
        self.unmount(name)?;
        let mut datasets = self.datasets.lock().unwrap();
        for (_, gone) in datasets.extract_if(.., |n, _| is_within(n, name)) {
            fs::remove_dir_all(gone.hidden)?;
            // As in ZFS, the mount point goes too if it is empty.
            _ = fs::remove_dir(gone.mount_point);
        }
        Ok(())
    }

    /// Unmounts a dataset with those nested in it, keeping their files.
    ///
    /// # Errors
    ///
    /// As for [`destroy`](Self::destroy).
    pub fn unmount(&self, name: &str) -> io::Result<()> {
        self.require(name)?;
        self.set_all_mounted(name, false)
    }

    /// Mounts a dataset again, with those nested in it.
    ///
    /// # Errors
    ///
    /// If there is none, or a mount would cover another.
    pub fn mount(&self, name: &str) -> io::Result<()> {
        self.require(name)?;
        self.set_all_mounted(name, true)
    }

    /// Unmounts all of a pool's datasets.
    ///
    /// # Errors
    ///
    /// If another pool's dataset is mounted inside one.
    pub fn export(&self, pool: PoolName) -> io::Result<()> {
        self.set_all_mounted(&pool.to_string(), false)
    }

    /// Mounts all of a pool's datasets again.
    ///
    /// # Errors
    ///
    /// If a mount would cover another.
    pub fn import(&self, pool: PoolName) -> io::Result<()> {
        self.set_all_mounted(&pool.to_string(), true)
    }

    pub(super) fn require(&self, name: &str) -> io::Result<()> {
        match self.datasets.lock().unwrap().contains_key(name) {
            true => Ok(()),
            false => Err(refuse(ErrorKind::NotFound, name, "does not exist")),
        }
    }

    fn set_all_mounted(&self, outer: &str, mounted: bool) -> io::Result<()> {
        let mut datasets = self.datasets.lock().unwrap();
        let mut chosen: Vec<_> =
            datasets.iter_mut().filter(|(n, _)| is_within(n, outer)).collect();
        chosen.sort_by(|a, b| a.1.mount_point.cmp(&b.1.mount_point));
        if !mounted {
            chosen.reverse();
        }
        chosen.into_iter().try_for_each(|(name, dataset)| {
            self.set_mounted(name, dataset, mounted)
        })
    }

    fn set_mounted(
        &self,
        name: &str,
        dataset: &mut Dataset,
        mounted: bool,
    ) -> io::Result<()> {
        let Dataset { mount_point, is_mounted, hidden } = dataset;
        if *is_mounted == mounted {
            return Ok(());
        }
        // Comparing lengths first is only for speed, with many datasets.
        let is_in_the_way = |point: &Path| {
            point.as_os_str().len() >= mount_point.as_str().len()
                && point.starts_with(&*mount_point)
        };
        if let Some(other) = (self.table.table().mounts.iter())
            .find(|m| is_in_the_way(&m.point) && m.source != name)
        {
            let why = format!("is busy: {} is mounted there", other.source);
            return Err(refuse(ErrorKind::ResourceBusy, name, &why));
        }
        fs::create_dir_all(&mount_point)?;
        if !mounted {
            self.table.remove(name, mount_point);
        }
        let aside = hidden.with_extension("moving");
        fs::rename(&mount_point, &aside)?;
        fs::rename(&hidden, &mount_point)?;
        fs::rename(aside, hidden)?;
        if mounted {
            self.table.add(name.to_owned(), mount_point);
        }
        *is_mounted = mounted;
        Ok(())
    }

    /// The directories of a snapshot's dataset, and of the snapshot.
    fn snapshot_directories(
        &self,
        name: &str,
    ) -> io::Result<(Utf8PathBuf, Utf8PathBuf)> {
        let (dataset, snapshot) = name.split_once('@').unwrap_or((name, ""));
        let (pool, dataset) = DatasetName::parse_zfs_name(dataset)?;
        let live = Location::new(DiskId(Uuid::nil()), pool, dataset);
        let snapshot = live.in_snapshot(snapshot)?;
        self.mounts
            .open(&live)
            .map_err(|fault| fault.error_at("use", &live))?;
        Ok((self.real_path(&live), self.real_path(&snapshot)))
    }
}

impl std::fmt::Debug for TestPools {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TestPools({})", self.root())
    }
}

fn view_of_mounts(
    config: &RegistryConfig,
    simulated: &Arc<SimulatedTable>,
) -> Arc<Mounts> {
    match config.require_mounts {
        true => Mounts::new(config.root.clone(), true),
        false => simulated.mounts(config.root.clone()),
    }
}

fn is_within(name: &str, outer: &str) -> bool {
    Utf8Path::new(name).starts_with(outer)
}

fn refuse(kind: ErrorKind, name: &str, why: &str) -> io::Error {
    io::Error::new(kind, format!("dataset {name:?} {why}"))
}

/// Files keep their modes and times. A mount point becomes an empty directory.
fn copy_tree(
    from: &Path,
    to: &Path,
    is_mount: &dyn Fn(&Path) -> bool,
    is_reserved: &dyn Fn(&Path) -> bool,
) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in from.read_dir()? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        let metadata = entry.metadata()?;
        if is_reserved(&from) {
            continue;
        } else if metadata.is_symlink() {
            std::os::unix::fs::symlink(from.read_link()?, to)?;
        } else if metadata.is_file() {
            fs::copy(from, &to)?;
            File::open(to)?.set_modified(metadata.modified()?)?;
        } else if metadata.is_dir() && is_mount(&from) {
            fs::create_dir(to)?;
        } else if metadata.is_dir() {
            copy_tree(&from, &to, is_mount, is_reserved)?;
        }
    }
    Ok(())
}
