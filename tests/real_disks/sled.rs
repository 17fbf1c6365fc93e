//! A sled with production's settings, and what the tests ask of it.

use std::fs;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::testing::TestSled;
use disk_lease::{
    DatasetName, DiskId, DiskState, Lease, LeasedPath, RegistryConfig, Release,
    Relinquished,
};
use futures::executor::block_on;
use slog::{Discard, Logger, o};

use crate::namespace::{self, mount_tmpfs};
use crate::volume::Volume;

/// How long to wait for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A sled with nothing mounted yet. As with [`namespace::enter`], `None` means
/// that the test has passed in another process.
pub async fn isolated<const N: usize>() -> Option<(TestSled, [DiskId; N])> {
    isolated_with(RegistryConfig::default()).await
}

/// The same, with any settings but the root.
pub async fn isolated_with<const N: usize>(
    config: RegistryConfig,
) -> Option<(TestSled, [DiskId; N])> {
    let root = namespace::enter()?.join("sled");
    fs::create_dir(&root).unwrap();
    let config = RegistryConfig { root, ..config };
    let log = Logger::root(Discard, o!());
    let sled = TestSled::with_config(N, &log, |c| *c = config).await;
    let ids = sled.disk_ids().try_into().unwrap();
    Some((sled, ids))
}

/// The name of a dataset inside the debug dataset.
pub fn nested() -> DatasetName {
    DatasetName::DEBUG.child("nested").unwrap()
}

pub fn debug_dir(sled: &TestSled, id: DiskId) -> Utf8PathBuf {
    sled.dataset_dir(id, DatasetName::DEBUG)
}

/// Mounts a new ext4 as the debug dataset, and offers it. This blocks, as
/// making the filesystem does.
pub fn mount_debug(sled: &TestSled, id: DiskId) -> Volume {
    let volume = Volume::ext4(debug_dir(sled, id));
    block_on(offer_debug(sled, id));
    volume
}

/// Makes a first offer of the debug dataset, as an owner does after mounting it.
///
/// The test sled offered it before anything was mounted there, and a test may
/// have mounted something there before. So this withdraws it first.
pub async fn offer_debug(sled: &TestSled, id: DiskId) {
    sled.registry().withdraw_dataset(id, DatasetName::DEBUG).unwrap();
    sled.registry().offer_dataset(id, DatasetName::DEBUG).await.unwrap();
}

/// Mounts a tmpfs under a dataset's name, and gives its directory.
pub fn mount_dataset(sled: &TestSled, id: DiskId, name: &str) -> Utf8PathBuf {
    let root = sled.location(id, name.parse().unwrap());
    let dir = sled.real_path(&root);
    mount_tmpfs(&root.zfs_name(), &dir);
    dir
}

/// Returns once the library has read the mount table.
pub async fn look_at_mounts(sled: &TestSled) {
    _ = sled.registry().consumer("test").locate(sled.root()).await;
}

pub fn state(sled: &TestSled, id: DiskId) -> DiskState {
    sled.registry().disk_status(id).unwrap().state
}

pub fn lease(sled: &TestSled, id: DiskId) -> Lease {
    sled.registry().consumer("test").lease(id).unwrap()
}

/// A path in the debug dataset.
pub fn path(lease: &Lease, path: impl AsRef<str>) -> LeasedPath<'_> {
    lease.disk().dataset(DatasetName::DEBUG).unwrap().join(path).unwrap()
}

pub async fn proof(release: &Release) -> Relinquished {
    let proof = release.relinquished_within(PATIENCE).await;
    proof.unwrap_or_else(|error| panic!("no proof: {error}"))
}

/// Checks that the disk drains, and that the kernel agrees.
pub async fn expunge_and_unmount(sled: &TestSled, id: DiskId, volume: &Volume) {
    let _proof = proof(&sled.expunge(id).await).await;
    volume.unmount();
}

/// The names in a real directory, in order.
pub fn names(dir: &Utf8Path) -> Vec<String> {
    let entries = dir.read_dir_utf8().unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().to_owned()).collect();
    names.sort();
    names
}
