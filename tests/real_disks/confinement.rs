//! No operation reaches the directory beneath a dataset, or a foreign mount.

use std::fs;
use std::os::unix::fs::MetadataExt;

use camino::Utf8Path;
use disk_lease::{DatasetName, ErrorKind, FileType, Lease, LeasedPath};
use tokio::io::AsyncWriteExt;

use crate::namespace::{mount_tmpfs, scratch};
use crate::process::report;
use crate::sled::{
    self, expunge_and_unmount, lease, mount_debug, names, nested, path,
};
use crate::volume::{Volume, bind, unmount_lazily};

/// Makes the file `secret` in a directory that must stay as it is.
pub fn plant_secret(dir: &Utf8Path) {
    fs::create_dir_all(dir).unwrap();
    fs::write(dir.join("secret"), "secret").unwrap();
}

#[track_caller]
pub fn assert_untouched(dir: &Utf8Path) {
    assert_eq!(names(dir), ["secret"]);
    assert_eq!(fs::read(dir.join("secret")).unwrap(), b"secret");
}

/// Tries every operation on `dir/secret` and beside it, and gives their number.
/// `source` is a file in the same dataset.
async fn assert_all_refused(
    dir: &LeasedPath<'_>,
    source: &LeasedPath<'_>,
    why: ErrorKind,
) -> usize {
    let (old, new) = (dir.join("secret").unwrap(), dir.join("new").unwrap());
    macro_rules! each {
        ($($call:expr,)*) => { [$((stringify!($call), $call.await.err()),)*] };
    }
    let outcomes = each![
        old.read(),
        old.open(),
        old.open_read_write(),
        old.append(),
        old.write("x"),
        old.replace("x"),
        old.metadata(),
        old.try_exists(),
        old.copy(source),
        old.rename(source),
        old.remove_file(),
        new.create(),
        new.create_new(),
        new.stage(),
        new.create_dir(),
        new.create_dir_all(),
        new.remove_dir(),
        new.remove_dir_all(),
        source.copy(&new),
        source.rename(&new),
        dir.tempfile(),
        dir.read_dir(),
        dir.walk(),
        dir.sync_dir(),
        dir.sweep_staged(),
    ];
    for (call, error) in &outcomes {
        assert_eq!(error.as_ref().map(|e| e.kind()), Some(why), "{call}");
    }
    outcomes.len()
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn nothing_is_written_beneath_an_unmounted_dataset() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    plant_secret(&sled::debug_dir(&sled, id));
    let volume = mount_debug(&sled, id);
    let holder = lease(&sled, id);
    let (root, source) = (path(&holder, ""), path(&holder, "source"));
    source.write("source").await.unwrap();

    volume.unmount();
    let calls = assert_all_refused(&root, &source, ErrorKind::NotMounted).await;
    assert_untouched(&volume.dir);

    volume.mount();
    assert_eq!(source.read().await.unwrap(), b"source");
    report(format!("{calls} of {calls} operations refused"));
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn open_files_stay_on_a_lazily_unmounted_dataset() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    plant_secret(&sled::debug_dir(&sled, id));
    let volume = mount_debug(&sled, id);
    let holder = lease(&sled, id);
    let (root, source) = (path(&holder, ""), path(&holder, "source"));
    let mut file = source.create().await.unwrap();
    let mut staged = path(&holder, "secret").stage().await.unwrap();
    let discarded = path(&holder, "discarded").stage().await.unwrap();

    volume.unmount_lazily();
    let calls = assert_all_refused(&root, &source, ErrorKind::NotMounted).await;
    file.write_all(b"late").await.unwrap();
    staged.write_all(b"late").await.unwrap();
    staged.commit().await.unwrap();
    drop((file, discarded));
    assert_untouched(&volume.dir);
    holder.release();
    let _proof = sled::proof(&sled.expunge(id).await).await;
    assert!(!volume.is_in_use());

    assert_untouched(&volume.dir);
    volume.mount();
    assert_eq!(names(&volume.dir), ["lost+found", "secret", "source"]);
    for name in ["secret", "source"] {
        assert_eq!(fs::read(volume.dir.join(name)).unwrap(), b"late");
    }
    report(format!(
        "{calls} of {calls} operations refused; 3 open files stayed"
    ));
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn another_filesystem_is_not_entered() {
    foreign_mount(|_, target| mount_tmpfs("foreign", target)).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_bind_mount_from_the_same_device_is_not_entered() {
    foreign_mount(|dataset, target| {
        fs::create_dir(dataset.join("elsewhere")).unwrap();
        bind(&dataset.join("elsewhere"), target);
    })
    .await;
}

async fn foreign_mount(mount: impl FnOnce(&Utf8Path, &Utf8Path)) {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let foreign = volume.dir.join("tree/inner/foreign");
    fs::create_dir_all(&foreign).unwrap();
    mount(&volume.dir, &foreign);
    plant_secret(&foreign);
    let holder = lease(&sled, id);
    let calls = assert_not_entered(&path(&holder, "tree/inner/foreign")).await;
    let removal = path(&holder, "tree").remove_dir_all().await;
    assert_eq!(removal.unwrap_err().kind(), ErrorKind::MountPoint);
    assert_untouched(&foreign);
    report(format!("{0} of {0} operations stopped at the mount", calls + 1));
}

/// Gives the number of operations tried.
async fn assert_not_entered(mount: &LeasedPath<'_>) -> usize {
    let root = path(mount.disk().lease(), "");
    let source = root.join("source").unwrap();
    source.write("source").await.unwrap();
    let calls = assert_all_refused(mount, &source, ErrorKind::MountPoint).await;
    let removal = mount.remove_dir_all().await;
    assert_eq!(removal.unwrap_err().kind(), ErrorKind::MountPoint);

    let walk = root.walk().await.unwrap().map(Result::unwrap);
    let within =
        walk.filter(|entry| entry.path().strip_prefix(mount).is_some());
    let types: Vec<_> = within.map(|e| e.metadata().file_type()).collect();
    assert_eq!(types, [FileType::MountPoint]);
    calls + 2
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_file_bound_over_another_is_not_opened() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let elsewhere = volume.dir.join("elsewhere");
    plant_secret(&elsewhere);
    let holder = lease(&sled, id);
    let file = path(&holder, "file");
    file.write("covered").await.unwrap();
    bind(&elsewhere.join("secret"), &volume.dir.join("file"));

    let errors = [
        file.read().await.err(),
        file.write("x").await.err(),
        file.create().await.err(),
        file.replace("x").await.err(),
        file.remove_file().await.err(),
    ];
    let kinds = errors.map(|error| error.map(|error| error.kind()));
    assert_eq!(kinds, [Some(ErrorKind::MountPoint); 5]);
    assert_untouched(&elsewhere);
    report(format!("{0} of {0} operations stopped at the mount", kinds.len()));
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_nested_ext4_is_entered_only_by_name() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let outer = mount_debug(&sled, id);
    let inner = Volume::ext4(sled.dataset_dir(id, nested()));
    fs::remove_dir(inner.dir.join("lost+found")).unwrap();
    enter_by_name(&lease(&sled, id), &inner.dir, || inner.unmount()).await;
    expunge_and_unmount(&sled, id, &outer).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn another_pools_dataset_mounted_over_ours_is_refused() {
    let Some((sled, ids)) = sled::isolated().await else { return };
    let [ours, theirs] = ids.map(|id| sled.location(id, DatasetName::DEBUG));
    let (dir, holder) = (sled.real_path(&ours), lease(&sled, ours.disk()));
    let (root, source) = (path(&holder, ""), path(&holder, "source"));
    mount_tmpfs(&ours.zfs_name(), &dir);
    source.write("source").await.unwrap();

    mount_tmpfs(&theirs.zfs_name(), &dir);
    plant_secret(&dir);
    assert_all_refused(&root, &source, ErrorKind::NotMounted).await;
    assert_untouched(&dir);
    unmount_lazily(&dir);

    // A part of our own dataset is no better.
    plant_secret(&dir.join("part"));
    bind(&dir.join("part"), &dir);
    assert_all_refused(&root, &source, ErrorKind::NotMounted).await;
    unmount_lazily(&dir);
    assert_eq!(source.read().await.unwrap(), b"source");
}

/// A new tmpfs gets the device, inode and listed mount numbers of the last.
#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_dataset_that_is_swapped_for_another_pools_is_never_mistaken() {
    let Some((sled, ids)) = sled::isolated().await else { return };
    let [ours, theirs] = ids.map(|id| sled.location(id, DatasetName::DEBUG));
    let (dir, holder) = (sled.real_path(&ours), lease(&sled, ours.disk()));
    let file = path(&holder, "file").blocking();
    let mut reused = 0;
    for _ in 0..200 {
        let [first, second] = [&ours, &theirs].map(|dataset| {
            mount_tmpfs(&dataset.zfs_name(), &dir);
            assert_eq!(file.write("x").is_ok(), dataset == &ours);
            let device = fs::metadata(&dir).unwrap().dev();
            unmount_lazily(&dir);
            device
        });
        reused += usize::from(first == second);
    }
    assert!(reused > 0);
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_path_through_a_bind_mount_is_located_in_the_dataset_that_it_shows() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let debug = sled.location(id, DatasetName::DEBUG);
    let (dir, bound) = (sled.real_path(&debug), scratch().join("with space"));
    mount_tmpfs(&debug.zfs_name(), &dir);
    plant_secret(&dir.join("a part"));
    fs::create_dir(&bound).unwrap();
    bind(&dir.join("a part"), &bound);
    let consumer = sled.registry().consumer("test");
    let located = consumer.locate(bound.join("secret")).await.unwrap();
    assert_eq!(located, debug.join("a part/secret").unwrap());
}

async fn enter_by_name(holder: &Lease, dir: &Utf8Path, unmount: impl FnOnce()) {
    let debug = holder.disk().dataset(DatasetName::DEBUG).unwrap();
    let root = debug.nested("nested").unwrap().root();
    let secret = root.join("secret").unwrap();
    secret.write("secret").await.unwrap();
    let by_path = assert_not_entered(&debug.join("nested").unwrap()).await;
    assert_untouched(dir);
    assert_eq!(root.walk().await.unwrap().len(), 1);

    // The lease is still held, and keeps nothing open.
    unmount();
    let bare = assert_all_refused(&root, &secret, ErrorKind::NotMounted).await;
    assert!(!dir.exists() || names(dir).is_empty());
    report(format!(
        "{by_path} of {by_path} operations by path stopped at the mount; \
         {bare} of {bare} by name refused once it was unmounted"
    ));
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_filesystem_that_covers_a_dataset_does_not_stand_in_for_it() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let usual = sled::debug_dir(&sled, id);
    mount_tmpfs(&sled.location(id, DatasetName::DEBUG).zfs_name(), &usual);
    mount_tmpfs("cover", &usual);
    plant_secret(&usual);

    let holder = lease(&sled, id);
    let (root, source) = (path(&holder, ""), path(&holder, "source"));
    assert_all_refused(&root, &source, ErrorKind::NotMounted).await;
    assert_untouched(&usual);
}

/// The dataset is also bound elsewhere, as into a zone, so it can be reached.
#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_real_path_is_the_one_that_was_checked() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let (usual, bound) = (sled::debug_dir(&sled, id), scratch().join("bound"));
    mount_tmpfs(&sled.location(id, DatasetName::DEBUG).zfs_name(), &usual);
    fs::create_dir(&bound).unwrap();
    bind(&usual, &bound);
    mount_tmpfs("cover", &usual);
    plant_secret(&usual);

    let holder = lease(&sled, id);
    let file = path(&holder, "file");
    file.with_real_path(|real| fs::write(real, "ours")).await.unwrap().unwrap();
    assert_untouched(&usual);
    assert_eq!(file.read().await.unwrap(), b"ours");
}
