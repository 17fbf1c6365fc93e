//! A sled whose owner is simulated too.

use std::sync::Mutex;

use camino::{Utf8Path, Utf8PathBuf};
use slog::{Discard, Logger, o};
use uuid::Uuid;

use super::TestPools;
use crate::{
    DatasetName, DiskId, DiskIdentity, DiskSpec, Generation, Location,
    PoolName, Registry, RegistryConfig, Release,
};

const U2_DATASETS: [DatasetName; 4] = [
    DatasetName::DEBUG,
    DatasetName::ZONE,
    DatasetName::LOCAL_STORAGE,
    DatasetName::LOCAL_STORAGE_UNENCRYPTED,
];

const M2_DATASETS: [DatasetName; 7] = [
    DatasetName::INSTALL,
    DatasetName::CRASH,
    DatasetName::BACKING,
    DatasetName::CLUSTER,
    DatasetName::CONFIG,
    DatasetName::M2_DEBUG,
    DatasetName::UPDATE,
];

const RAMDISK_DATASETS: [DatasetName; 2] =
    [DatasetName::GLOBAL_ZONE, DatasetName::RAMDISK_ZONE];

/// Managed disks on [`TestPools`], which are removed on drop.
///
/// Recovery is finished, and each disk has and offers the datasets that
/// [`DatasetName`] has constants for. The rest is as in production, including
/// the audit on Linux and illumos. Its methods panic on failure.
///
/// ```
/// use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
///
/// let sled = TestSled::new(2).await;
/// let id = sled.disk_ids()[0];
/// let lease = sled.registry().consumer("example").lease(id)?;
/// lease.disk().dataset(DatasetName::DEBUG)?.join("file")?.write("bytes").await?;
/// assert!(sled.dataset_dir(id, DatasetName::DEBUG).join("file").exists());
///
/// // A nested dataset must be created, and is entered only by name.
/// sled.create_dataset(id, DatasetName::DEBUG.child("bundle")?);
/// let debug = lease.disk().dataset(DatasetName::DEBUG)?;
/// debug.nested("bundle")?.join("file")?.write("bytes").await?;
/// assert!(debug.join("bundle/file")?.read().await.is_err());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TestSled {
    registry: Registry,
    u2_ids: Vec<DiskId>,
    specs: Vec<DiskSpec>,
    intent: Mutex<(Generation, Vec<DiskId>)>,
    pools: TestPools,
}

impl TestSled {
    /// A sled with `u2s` managed U.2s, at generation 1.
    pub async fn new(u2s: usize) -> Self {
        Self::with_config(u2s, &Logger::root(Discard, o!()), |_| {}).await
    }

    /// Like [`new`](Self::new), with a log and a chance to change the settings.
    ///
    /// Turning `require_mounts` on replaces the simulated mount table with the
    /// kernel's, for tests that mount real filesystems.
    pub async fn with_config(
        u2s: usize,
        log: &Logger,
        configure: impl FnOnce(&mut RegistryConfig),
    ) -> Self {
        let pools = TestPools::with_config(configure);

        let u2 = |_| {
            DiskSpec::u2(DiskId(Uuid::new_v4()), Uuid::new_v4(), hardware())
        };
        let mut specs: Vec<_> = (0..u2s).map(u2).collect();
        specs.sort_by_key(DiskSpec::id);
        let (registry, recovery) = pools.registry(log);
        let sled = Self {
            registry,
            u2_ids: specs.iter().map(DiskSpec::id).collect(),
            specs,
            intent: Mutex::new((Generation(0), Vec::new())),
            pools,
        };
        sled.change_intent(|wanted| wanted.clone_from(&sled.u2_ids));
        for &id in &sled.u2_ids {
            sled.adopt(id).await;
        }
        recovery.finish();
        sled
    }

    /// Adds a managed disk with chosen ids: a U.2, at the next generation, an
    /// M.2, or the [ramdisk](DiskSpec::ramdisk), which has the global zone.
    pub async fn add_disk(&mut self, spec: DiskSpec) -> DiskId {
        let (id, is_u2) = (spec.id(), spec.is_u2());
        self.specs.push(spec);
        if is_u2 {
            self.u2_ids.push(id);
            self.u2_ids.sort();
            self.change_intent(|wanted| wanted.push(id));
        }
        self.adopt(id).await;
        id
    }

    /// Adds a managed M.2.
    pub async fn add_m2(&mut self) -> DiskId {
        self.add_disk(DiskSpec::m2(Uuid::new_v4(), hardware())).await
    }

    /// Creates and mounts a dataset, and gives its root. One that is not nested
    /// in an offered dataset has still to be offered.
    ///
    /// A claim creates nothing, so call this where a real zone would be installed.
    /// Until then, `locate` takes the zone's root for a path in its parent.
    pub fn create_dataset(&self, id: DiskId, dataset: DatasetName) -> Location {
        let root = self.location(id, dataset);
        self.pools.create(&root.zfs_name()).expect("the dataset is new");
        root
    }

    /// The pools, for delegated datasets, snapshots and unmounting.
    ///
    /// To simulate a restart, call their [`registry`](TestPools::registry). You are
    /// the owner of that new registry, so give it intent, adopt each disk by its
    /// [`spec`](Self::spec), finish its recovery and offer the datasets again. This
    /// sled's methods, such as [`expunge`](Self::expunge), still act on the first.
    pub fn pools(&self) -> &TestPools {
        &self.pools
    }

    /// The registry.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// The U.2s, expunged or not, in order of id.
    pub fn disk_ids(&self) -> &[DiskId] {
        &self.u2_ids
    }

    /// A disk as the registry was told of it.
    pub fn spec(&self, id: DiskId) -> DiskSpec {
        let spec = self.specs.iter().find(|spec| spec.id() == id);
        spec.expect("the disk is this sled's").clone()
    }

    /// The directory that stands for `/`.
    pub fn root(&self) -> &Utf8Path {
        self.pools.root()
    }

    /// The root of a dataset, whether or not there is one.
    pub fn location(&self, id: DiskId, dataset: DatasetName) -> Location {
        Location::new(id, self.spec(id).pool(), dataset)
    }

    /// The real path of a location, for tests that look behind the API.
    pub fn real_path(&self, location: &Location) -> Utf8PathBuf {
        self.pools.real_path(location)
    }

    /// The real directory of a dataset.
    pub fn dataset_dir(&self, id: DiskId, dataset: DatasetName) -> Utf8PathBuf {
        self.real_path(&self.location(id, dataset))
    }

    /// Gives the next generation of intent, without `id`.
    pub async fn expunge(&self, id: DiskId) -> Release {
        self.change_intent(|wanted| wanted.retain(|wanted| *wanted != id));
        self.registry.release(id).expect("the disk is one of this sled's U.2s")
    }

    /// Gives the next generation of intent, with the U.2 `id`, and imports and
    /// adopts it again.
    pub async fn restore(&self, id: DiskId) {
        self.change_intent(|wanted| {
            wanted.retain(|wanted| *wanted != id);
            wanted.push(id);
        });
        self.adopt(id).await;
    }

    fn change_intent(&self, change: impl FnOnce(&mut Vec<DiskId>)) {
        let (generation, wanted) = &mut *self.intent.lock().unwrap();
        generation.0 += 1;
        change(wanted);
        let disks = wanted.iter().map(|&id| self.spec(id));
        let accepted = self.registry.use_only_these_disks(*generation, disks);
        accepted.expect("only the test sled gives intent");
    }

    async fn adopt(&self, id: DiskId) {
        let spec = self.spec(id);
        let datasets: &[_] = match spec.pool() {
            PoolName::External(_) => &U2_DATASETS,
            PoolName::Internal(_) => &M2_DATASETS,
            PoolName::Ramdisk => &RAMDISK_DATASETS,
        };
        self.pools.import(spec.pool()).expect("nothing is in the way");
        self.registry.adopt(spec).expect("the disk is distinct");
        for dataset in datasets {
            let root = self.location(id, dataset.clone());
            if self.pools.config.require_mounts || root.is_in_global_zone() {
                let dir = self.real_path(&root);
                std::fs::create_dir_all(dir).expect("the root is writable");
            } else if self.pools.require(&root.zfs_name()).is_err() {
                self.create_dataset(id, dataset.clone());
            }
        }
        let offered = self.registry.offer_datasets([id], datasets.to_vec());
        offered.await.expect("no proof of withdrawal is held");
    }
}

fn hardware() -> DiskIdentity {
    let serial = Uuid::new_v4().simple().to_string();
    DiskIdentity { vendor: "test".into(), model: "test".into(), serial }
}
