//! A sled for tests, behind the `testing` feature.

use std::sync::Mutex;

use camino::{Utf8Path, Utf8PathBuf};
use camino_tempfile::Utf8TempDir;
use slog::{Discard, Logger, o};
use uuid::Uuid;

use crate::{
    Audit, DatasetName, DiskId, DiskIdentity, DiskSpec, Generation, Registry,
    RegistryConfig, Release,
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

/// Managed disks in a temporary directory, which is removed on drop.
///
/// Recovery is finished, each disk offers the datasets that [`DatasetName`] has
/// constants for, and datasets are plain directories. The rest is as in
/// production, including the audit on Linux and illumos. Its methods panic on
/// failure.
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
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TestSled {
    registry: Registry,
    u2_ids: Vec<DiskId>,
    specs: Vec<DiskSpec>,
    intent: Mutex<(Generation, Vec<DiskId>)>,
    root: Utf8PathBuf,
    _dir: Utf8TempDir,
}

impl TestSled {
    /// A sled with `u2s` managed U.2s, at generation 1.
    pub async fn new(u2s: usize) -> Self {
        Self::with_config(u2s, &Logger::root(Discard, o!()), |_| {}).await
    }

    /// Like [`new`](Self::new), with a log and a chance to change the settings.
    pub async fn with_config(
        u2s: usize,
        log: &Logger,
        configure: impl FnOnce(&mut RegistryConfig),
    ) -> Self {
        let dir = camino_tempfile::tempdir().expect("a temporary directory");
        let mut config = RegistryConfig {
            root: dir.path().to_owned(),
            require_mounts: false,
            ..Default::default()
        };
        if cfg!(not(any(target_os = "linux", target_os = "illumos"))) {
            config.audit = Audit::Off;
        }
        configure(&mut config);
        let root = config.root.canonicalize_utf8().expect("the root exists");

        let u2 = |_| {
            DiskSpec::u2(DiskId(Uuid::new_v4()), Uuid::new_v4(), hardware())
        };
        let mut specs: Vec<_> = (0..u2s).map(u2).collect();
        specs.sort_by_key(DiskSpec::id);
        let sled = Self {
            registry: Registry::new(log, config).expect("the root exists"),
            u2_ids: specs.iter().map(DiskSpec::id).collect(),
            specs,
            intent: Mutex::new((Generation(0), Vec::new())),
            root,
            _dir: dir,
        };
        sled.change_intent(|wanted| wanted.clone_from(&sled.u2_ids));
        sled.u2_ids.iter().for_each(|&id| sled.adopt(id, &U2_DATASETS));
        sled.registry.finish_recovery();
        sled
    }

    /// Adds a managed M.2.
    pub fn add_m2(&mut self) -> DiskId {
        let spec = DiskSpec::m2(Uuid::new_v4(), hardware());
        let id = spec.id();
        self.specs.push(spec);
        self.adopt(id, &M2_DATASETS);
        id
    }

    /// The registry.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// The U.2s that the sled was made with, expunged or not, in order of id.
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
        &self.root
    }

    /// The real directory of a dataset, for tests that look behind the API.
    pub fn dataset_dir(&self, id: DiskId, dataset: DatasetName) -> Utf8PathBuf {
        self.spec(id).pool().directory(&self.root).join(dataset.as_str())
    }

    /// Gives the next generation of intent, without `id`.
    pub async fn expunge(&self, id: DiskId) -> Release {
        self.change_intent(|wanted| wanted.retain(|wanted| *wanted != id));
        self.registry.release(id).expect("the disk is one of this sled's U.2s")
    }

    /// Gives the next generation of intent, with the U.2 `id`, and adopts it
    /// again.
    pub async fn restore(&self, id: DiskId) {
        self.change_intent(|wanted| {
            wanted.retain(|wanted| *wanted != id);
            wanted.push(id);
        });
        self.adopt(id, &U2_DATASETS);
    }

    fn change_intent(&self, change: impl FnOnce(&mut Vec<DiskId>)) {
        let (generation, wanted) = &mut *self.intent.lock().unwrap();
        generation.0 += 1;
        change(wanted);
        let disks = wanted.iter().map(|&id| self.spec(id));
        let accepted = self.registry.use_only_these_disks(*generation, disks);
        accepted.expect("only the test sled gives intent");
    }

    fn adopt(&self, id: DiskId, datasets: &[DatasetName]) {
        self.registry.adopt(self.spec(id)).expect("the disk is distinct");
        for dataset in datasets {
            let dir = self.dataset_dir(id, dataset.clone());
            std::fs::create_dir_all(dir).expect("the root is writable");
            let offered = self.registry.offer_dataset(id, dataset.clone());
            offered.expect("no proof of withdrawal is held");
        }
    }
}

fn hardware() -> DiskIdentity {
    let serial = Uuid::new_v4().simple().to_string();
    DiskIdentity { vendor: "test".into(), model: "test".into(), serial }
}
