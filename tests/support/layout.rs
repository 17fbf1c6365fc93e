//! A real sled's tree of mounts, as cases that must pass alike on the test
//! sled, on real mounts and on ZFS.
//!
//! No two cases use one name, so they can share a sled.

use std::fs;
use std::os::unix::fs::symlink;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::testing::TestSled;
use disk_lease::{
    Consumer, DatasetName, DiskId, ErrorKind, FileType, Lease, Location, Result,
};

const DEBUG: DatasetName = DatasetName::DEBUG;
const ZONE: DatasetName = DatasetName::ZONE;

/// Calls `$with!` with the name of every case.
macro_rules! all_cases {
    ($with:ident) => {
        $with! {
            a_zone_root_is_located_though_never_offered_by_itself,
            a_nested_dataset_is_entered_only_by_name,
            a_plain_directory_is_not_a_dataset,
            a_delegated_dataset_is_located_on_its_own_pool,
            a_dataset_that_is_not_offered_is_not_located,
            snapshots_of_a_zone_root_and_a_delegated_dataset_are_located,
            a_missing_or_destroyed_snapshot_is_not_mounted,
            a_dataset_that_backs_a_system_directory_is_located,
            the_global_zones_files_have_locations,
            another_pools_dataset_in_our_place_is_refused,
            a_symlink_is_followed_only_on_request_and_within_its_dataset,
            the_control_directory_is_entered_only_through_snapshot,
        }
    };
}
pub(crate) use all_cases;

/// What `zfs` does, with its names.
pub trait Zfs {
    fn create(&self, name: &str, mount_point: &Utf8Path);
    fn snapshot(&self, name: &str);
    fn unmount(&self, name: &str, mount_point: &Utf8Path);
    fn destroy_snapshot(&self, name: &str, directory: &Utf8Path);
}

/// A sled with two U.2s, an M.2 and the ramdisk.
pub struct Layout<'a, Z> {
    pub sled: &'a TestSled,
    pub zfs: Z,
    pub m2: DiskId,
}

impl<Z: Zfs> Layout<'_, Z> {
    fn u2(&self, n: usize, dataset: &str) -> Location {
        self.sled.location(self.sled.disk_ids()[n], dataset.parse().unwrap())
    }

    fn consumer(&self) -> Consumer {
        self.sled.registry().consumer("layout")
    }

    fn lease(&self, location: &Location) -> Lease {
        self.consumer().lease(location.disk()).unwrap()
    }

    /// Creates a dataset at its usual place, and gives that.
    fn create(&self, root: &Location) -> Utf8PathBuf {
        let directory = self.sled.real_path(root);
        self.zfs.create(&root.zfs_name(), &directory);
        directory
    }

    /// A zone's root on the first U.2, with a dataset of the second delegated
    /// to it. Gives both, and the root's directory.
    fn zone(&self, name: &str) -> (Location, Location, Utf8PathBuf) {
        let root = self.u2(0, &format!("{ZONE}/{name}"));
        let data = self.u2(1, &format!("crypt/{name}"));
        let directory = self.create(&root);
        self.zfs.create(&data.zfs_name(), &directory.join("root/data"));
        (root, data, directory)
    }

    async fn offer(&self, root: &Location) {
        let dataset = root.dataset().clone();
        self.sled.registry().offer_dataset(root.disk(), dataset).await.unwrap();
    }

    async fn read(&self, location: &Location) -> Result<String> {
        self.lease(location).disk().path(location)?.read_to_string().await
    }

    async fn write(&self, location: &Location) -> Result<()> {
        self.lease(location).disk().path(location)?.write("leased").await
    }

    /// Checks that `real` is `path` in `root`, both ways, and has `content`.
    async fn assert_at(
        &self,
        real: &Utf8Path,
        root: &Location,
        path: &str,
        content: &str,
    ) {
        let expected = root.join(path).unwrap();
        assert_eq!(self.consumer().locate(real).await.unwrap(), expected);
        assert_eq!(self.read(&expected).await.unwrap(), content);
        assert_eq!(self.sled.real_path(&expected), real);

        let lease = self.lease(root);
        let by_disk = lease.disk().locate(real).await.unwrap();
        assert_eq!(by_disk.location(), expected);
    }

    async fn refusal_to_locate(&self, real: &Utf8Path) -> ErrorKind {
        kind(self.consumer().locate(real).await)
    }
}

#[track_caller]
fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// Writes a file behind the library's back, and gives its path.
fn plant(directory: &Utf8Path, path: &str, content: &str) -> Utf8PathBuf {
    let file = directory.join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, content).unwrap();
    file
}

pub async fn a_zone_root_is_located_though_never_offered_by_itself(
    layout: &Layout<'_, impl Zfs>,
) {
    let root = layout.u2(0, "crypt/zone/oxz_propolis");
    let directory = layout.create(&root);
    let path = "root/var/svc/log/propolis.log";
    let log = plant(&directory, path, "booted");
    layout.assert_at(&log, &root, path, "booted").await;

    let consumer = layout.consumer();
    assert_eq!(consumer.locate(&directory).await.unwrap(), root);
    let gone = consumer.locate(directory.join("rotated.log")).await.unwrap();
    assert_eq!(kind(layout.read(&gone).await), ErrorKind::NotFound);
    let beside = consumer.locate(format!("{directory}_2")).await.unwrap();
    assert_eq!(beside.dataset(), &ZONE);
}

pub async fn a_nested_dataset_is_entered_only_by_name(
    layout: &Layout<'_, impl Zfs>,
) {
    let bundle = layout.u2(0, "crypt/debug/bundle");
    plant(&layout.create(&bundle), "bundle.zip", "zip");
    let lease = layout.lease(&bundle);
    let debug = lease.disk().dataset(DEBUG).unwrap();

    let by_name = debug.nested("bundle").unwrap().join("bundle.zip").unwrap();
    assert_eq!(by_name.read().await.unwrap(), b"zip");
    let by_path = debug.join("bundle/bundle.zip").unwrap();
    assert_eq!(kind(by_path.read().await), ErrorKind::MountPoint);
    assert_eq!(kind(by_path.write("x").await), ErrorKind::MountPoint);
    let mount_point = debug.join("bundle").unwrap();
    let metadata = mount_point.metadata().await.unwrap();
    assert_eq!(metadata.file_type(), FileType::MountPoint);
    assert_eq!(kind(mount_point.remove_dir_all().await), ErrorKind::MountPoint);
    for entry in debug.root().walk().await.unwrap() {
        assert_ne!(entry.unwrap().file_name(), "bundle.zip");
    }
    assert_eq!(by_name.read().await.unwrap(), b"zip");
}

pub async fn a_plain_directory_is_not_a_dataset(layout: &Layout<'_, impl Zfs>) {
    let debug = layout.u2(0, DEBUG.as_str());
    let file = plant(&layout.sled.real_path(&debug), "plain/file", "plain");
    layout.assert_at(&file, &debug, "plain/file", "plain").await;
    let by_name = layout.u2(0, "crypt/debug/plain").join("file").unwrap();
    assert_eq!(kind(layout.write(&by_name).await), ErrorKind::NotMounted);
    assert_eq!(fs::read(file).unwrap(), b"plain");
}

pub async fn a_delegated_dataset_is_located_on_its_own_pool(
    layout: &Layout<'_, impl Zfs>,
) {
    let (root, data, directory) = layout.zone("oxz_cockroachdb");
    layout.offer(&data).await;
    let log = plant(&directory, "root/data/logs/cockroach.log", "sql");
    layout.assert_at(&log, &data, "logs/cockroach.log", "sql").await;

    layout.write(&data.join("written").unwrap()).await.unwrap();
    assert_eq!(
        fs::read(directory.join("root/data/written")).unwrap(),
        b"leased"
    );
    let through_root = root.join("root/data/logs/cockroach.log").unwrap();
    assert_eq!(kind(layout.read(&through_root).await), ErrorKind::MountPoint);
    let lease = layout.lease(&root);
    assert_eq!(kind(lease.disk().locate(&log).await), ErrorKind::WrongDisk);
}

pub async fn a_dataset_that_is_not_offered_is_not_located(
    layout: &Layout<'_, impl Zfs>,
) {
    let (_, data, directory) = layout.zone("oxz_unoffered");
    let file = plant(&directory, "root/data/file", "data");
    assert_eq!(layout.refusal_to_locate(&file).await, ErrorKind::NotOffered);
    layout.offer(&data).await;
    layout.assert_at(&file, &data, "file", "data").await;
}

pub async fn snapshots_of_a_zone_root_and_a_delegated_dataset_are_located(
    layout: &Layout<'_, impl Zfs>,
) {
    let (root, data, directory) = layout.zone("oxz_clickhouse");
    layout.offer(&data).await;
    for (live, directory) in
        [(root, directory.clone()), (data, directory.join("root/data"))]
    {
        plant(&directory, "logs/log", "before");
        let snapshot = live.in_snapshot("bundle").unwrap();
        layout.zfs.snapshot(&snapshot.zfs_name());
        plant(&directory, "logs/log", "after");

        let real = directory.join(".zfs/snapshot/bundle/logs/log");
        // Reading it is what mounts it, so the second look finds it mounted.
        layout.assert_at(&real, &snapshot, "logs/log", "before").await;
        layout.assert_at(&real, &snapshot, "logs/log", "before").await;
        let live = live.join("logs/log").unwrap();
        assert_eq!(layout.read(&live).await.unwrap(), "after");
    }
}

pub async fn a_missing_or_destroyed_snapshot_is_not_mounted(
    layout: &Layout<'_, impl Zfs>,
) {
    let live = layout.u2(0, "crypt/debug/snapshotted");
    plant(&layout.create(&live), "file", "content");
    let snapshot = live.in_snapshot("brief").unwrap();
    let [file, missing] =
        ["file", "missing"].map(|f| snapshot.join(f).unwrap());
    assert_eq!(kind(layout.read(&file).await), ErrorKind::NotMounted);

    layout.zfs.snapshot(&snapshot.zfs_name());
    assert_eq!(layout.read(&file).await.unwrap(), "content");
    assert_eq!(kind(layout.read(&missing).await), ErrorKind::NotFound);
    let directory = layout.sled.real_path(&snapshot);
    layout.zfs.destroy_snapshot(&snapshot.zfs_name(), &directory);
    assert_eq!(kind(layout.read(&file).await), ErrorKind::NotMounted);
}

pub async fn a_dataset_that_backs_a_system_directory_is_located(
    layout: &Layout<'_, impl Zfs>,
) {
    let fmd = layout.sled.location(layout.m2, "backing/fmd".parse().unwrap());
    let directory = layout.sled.root().join("var/fm/fmd");
    layout.zfs.create(&fmd.zfs_name(), &directory);
    let errlog = plant(&directory, "errlog", "ereport");
    // By name first, while the library has yet to see where it is.
    let by_name = layout.read(&fmd.join("errlog").unwrap()).await;
    assert_eq!(by_name.unwrap(), "ereport");
    layout.assert_at(&errlog, &fmd, "errlog", "ereport").await;

    let global =
        layout.sled.location(DiskId::RAMDISK, DatasetName::GLOBAL_ZONE);
    let through_root = global.join("var/fm/fmd/errlog").unwrap();
    assert_eq!(kind(layout.read(&through_root).await), ErrorKind::MountPoint);
}

pub async fn the_global_zones_files_have_locations(
    layout: &Layout<'_, impl Zfs>,
) {
    let global =
        layout.sled.location(DiskId::RAMDISK, DatasetName::GLOBAL_ZONE);
    let path = "var/svc/log/sled-agent.log";
    let log = plant(layout.sled.root(), path, "started");
    layout.assert_at(&log, &global, path, "started").await;

    assert_eq!(kind(global.join("pool/ext")), ErrorKind::PathReserved);
    let stranger = "pool/ext/00000000-0000-0000-0000-000000000007/crypt/file";
    let stranger = layout.sled.root().join(stranger);
    let refusal = layout.refusal_to_locate(&stranger).await;
    assert_eq!(refusal, ErrorKind::UnmanagedDisk);
}

pub async fn another_pools_dataset_in_our_place_is_refused(
    layout: &Layout<'_, impl Zfs>,
) {
    let [ours, theirs] = [0, 1].map(|n| layout.u2(n, "crypt/debug/contested"));
    let (directory, file) = (layout.create(&ours), ours.join("file").unwrap());
    layout.write(&file).await.unwrap();

    layout.zfs.unmount(&ours.zfs_name(), &directory);
    // With no operation between, which could notice the unmount.
    layout.zfs.create(&theirs.zfs_name(), &directory);
    let real = plant(&directory, "file", "theirs");
    assert_eq!(kind(layout.write(&file).await), ErrorKind::NotMounted);
    assert_eq!(kind(layout.read(&file).await), ErrorKind::NotMounted);
    layout.assert_at(&real, &theirs, "file", "theirs").await;

    layout.zfs.unmount(&theirs.zfs_name(), &directory);
    assert_eq!(kind(layout.write(&file).await), ErrorKind::NotMounted);
    assert!(!real.exists());
}

pub async fn a_symlink_is_followed_only_on_request_and_within_its_dataset(
    layout: &Layout<'_, impl Zfs>,
) {
    let (root, _, directory) = layout.zone("oxz_links");
    plant(&directory, "root/log/current.log", "current");
    plant(&directory, "root/data/secret", "secret");
    let lease = layout.lease(&root);
    let link = |name: &str, target: &str| {
        symlink(target, directory.join("root/log").join(name)).unwrap();
        let location = root.join("root/log").unwrap().join(name).unwrap();
        lease.disk().path(&location).unwrap()
    };

    let sibling = link("sibling", "current.log");
    let real = directory.join("root/log/sibling");
    let located = layout.consumer().locate(real).await.unwrap();
    assert_eq!(located, sibling.location());
    assert_eq!(kind(sibling.read().await), ErrorKind::Symlink);
    assert_eq!(sibling.read_link().await.unwrap(), "current.log");
    for link in [sibling, link("around", "../log/sibling")] {
        let target = link.canonicalize().await.unwrap();
        assert_eq!(target.location().relative_path(), "root/log/current.log");
        assert_eq!(target.read().await.unwrap(), b"current");
    }

    for (name, target, why) in [
        ("above", "../../../oxz_other", ErrorKind::PathEscapes),
        ("absolute", "/etc/passwd", ErrorKind::PathEscapes),
        ("delegated", "../data/secret", ErrorKind::MountPoint),
        ("snapshots", "../../.zfs/snapshot", ErrorKind::PathReserved),
        ("dangling", "rotated.log", ErrorKind::NotFound),
    ] {
        assert_eq!(
            kind(link(name, target).canonicalize().await),
            why,
            "{name}"
        );
    }
}

pub async fn the_control_directory_is_entered_only_through_snapshot(
    layout: &Layout<'_, impl Zfs>,
) {
    let live = layout.u2(0, "crypt/debug/controlled");
    let directory = layout.create(&live);
    plant(&directory, "file", "content");
    layout.zfs.snapshot(&live.in_snapshot("kept").unwrap().zfs_name());

    for path in [".zfs", "./.zfs/snapshot/kept/file", ".zfs/snapshot/new"] {
        assert_eq!(kind(live.join(path)), ErrorKind::PathReserved);
    }
    let refusal =
        layout.refusal_to_locate(&directory.join(".zfs/snapshot")).await;
    assert_eq!(refusal, ErrorKind::PathReserved);
    let lease = layout.lease(&live);
    let root = lease.disk().path(&live).unwrap();
    for entries in [root.read_dir().await, root.walk().await] {
        let names = entries.unwrap().map(|e| e.unwrap().file_name().to_owned());
        assert_eq!(names.collect::<Vec<_>>(), ["file"]);
    }
}
