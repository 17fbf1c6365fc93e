//! The audit waits for processes that use the disk, and for no others.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;
use std::time::Duration;

use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, DiskId, Release};
use rustix::fs::{Mode, OFlags, mkdirat, openat};
use rustix::mount::{UnmountFlags, mount_bind, unmount};

use crate::namespace::{self, mount_tmpfs, scratch};
use crate::outsiders::Outsiders;
use crate::process::until;
use crate::sled::{
    self, PATIENCE, debug_dir, lease, look_at_mounts, mount_dataset,
    mount_debug, offer_debug, path, proof,
};
use crate::volume::{Volume, bind_at, unmount_lazily, unmount_now};

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn across_a_lazy_unmount() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    hold_unmount_and_expunge(&sled, id, &volume).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn across_a_lazy_unmount_of_a_dataset_mounted_after_its_offer() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = Volume::ext4(debug_dir(&sled, id));
    path(&lease(&sled, id), "file").write("used").await.unwrap();
    hold_unmount_and_expunge(&sled, id, &volume).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn across_a_lazy_unmount_of_a_dataset_that_no_lease_used() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = Volume::ext4(debug_dir(&sled, id));
    let outsiders = Outsiders::using(&volume.dir);
    let release = sled.expunge(id).await;
    until("they are named", || !release.blockers().holders.is_empty()).await;
    volume.unmount_lazily();
    delay_until_device_is_free(outsiders, release, &volume).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn in_a_plain_directory_too_deep_for_the_kernel_to_name() {
    let Some(_) = namespace::enter() else { return };
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    let mut dir: OwnedFd = File::open(debug_dir(&sled, id)).unwrap().into();
    let name = "d".repeat(255);
    for _ in 0..20 {
        mkdirat(&dir, &name, Mode::RWXU).unwrap();
        dir = openat(&dir, &name, OFlags::CLOEXEC, Mode::empty()).unwrap();
    }
    let release = sled.expunge(id).await;
    until("this process is named", || release.blockers().holders.len() == 1)
        .await;
    drop(dir);
    _ = proof(&release).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn in_a_relay_of_processes_that_each_start_the_next_and_exit() {
    let Some((sled, ids)) = sled::isolated::<20>().await else { return };
    ids.iter().for_each(|&id| _ = mount_dataset(&sled, id, "crypt/debug"));
    let (relay, baton) = (scratch().join("relay"), scratch().join("baton"));
    fs::write(&relay, r#"if [ -e "$1" ]; then sh "$0" "$1" & fi"#).unwrap();
    fs::write(&baton, "").unwrap();
    // Every process of the relay inherits a file on each disk.
    let mut first = Command::new("bash");
    first.args([
        "-c",
        r#"for f in "${@:2}"; do exec {fd}>"$f"; done; sh "$0" "$1""#,
    ]);
    first
        .args([&relay, &baton])
        .args(ids.map(|id| debug_dir(&sled, id).join("held")));
    assert!(first.status().unwrap().success());

    let mut releases = Vec::new();
    for id in ids {
        let release = sled.expunge(id).await;
        let early = release.relinquished_within(Duration::from_millis(50));
        assert!(early.await.is_err(), "a proof while the relay runs");
        releases.push(release);
    }
    fs::remove_file(baton).unwrap();
    for release in releases {
        _ = proof(&release).await;
    }
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn through_a_bind_mount_that_outlasts_the_pools_own() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let (volume, elsewhere) =
        (mount_debug(&sled, id), scratch().join("elsewhere"));
    fs::create_dir(&elsewhere).unwrap();
    mount_bind(volume.dir.as_str(), elsewhere.as_str()).unwrap();
    let outsiders = Outsiders::using(&elsewhere);
    look_at_mounts(&sled).await;
    volume.unmount();
    _ = outsiders.delay(&sled.expunge(id).await).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn in_a_directory_bound_into_the_pool() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let (pool, source) =
        (debug_dir(&sled, id).join("../.."), scratch().join("source"));
    let pool = pool.canonicalize_utf8().unwrap();
    mount_tmpfs("pool", &pool);
    let bound = pool.join("bound");
    fs::create_dir(&source).unwrap();
    fs::create_dir(&bound).unwrap();
    mount_bind(source.as_str(), bound.as_str()).unwrap();
    _ = Outsiders::using(&bound).delay(&sled.expunge(id).await).await;
}

async fn hold_unmount_and_expunge(
    sled: &TestSled,
    id: DiskId,
    volume: &Volume,
) {
    let outsiders = Outsiders::using(&volume.dir);
    volume.unmount_lazily();
    delay_until_device_is_free(outsiders, sled.expunge(id).await, volume).await;
}

async fn delay_until_device_is_free(
    outsiders: Outsiders,
    release: Release,
    volume: &Volume,
) {
    assert!(volume.is_in_use());
    _ = outsiders.delay(&release).await;
    assert!(!volume.is_in_use());
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn on_a_shut_down_ext4() {
    on_a_shut_down("ext4").await;
}

/// Unlike ext4, it then refuses even `stat`.
#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn on_a_shut_down_xfs() {
    on_a_shut_down("xfs").await;
}

async fn on_a_shut_down(kind: &'static str) {
    let Some((sled, [mounted, hidden])) = sled::isolated().await else {
        return;
    };
    let fail = async |id| {
        let volume = Volume::new(kind, 300, &scratch(), debug_dir(&sled, id));
        offer_debug(&sled, id).await;
        let outsiders = Outsiders::using(&volume.dir);
        volume.shut_down();
        (volume, outsiders)
    };
    let (volume, outsiders) = fail(mounted).await;
    let _proof = outsiders.delay(&sled.expunge(mounted).await).await;
    volume.unmount();

    let (volume, outsiders) = fail(hidden).await;
    volume.unmount_lazily();
    let release = sled.expunge(hidden).await;
    delay_until_device_is_free(outsiders, release, &volume).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn on_a_dataset_that_is_also_bound_into_a_zone_root() {
    let Some((sled, [id, other])) = sled::isolated().await else { return };
    let data = mount_dataset(&sled, id, "crypt/data");
    fs::create_dir(data.join("part")).unwrap();
    let zone = mount_dataset(&sled, id, "crypt/zone/oxz");
    let elsewhere = mount_dataset(&sled, other, "crypt/zone/oxz");
    let whole = Outsiders::using(&bind_at(&data, zone.join("root/data")));
    let part =
        Outsiders::using(&bind_at(&data.join("part"), elsewhere.join("part")));

    let withdraw = |name: &str| {
        sled.registry().withdraw_dataset(id, name.parse().unwrap())
    };
    let withdrawal = withdraw("crypt/data").unwrap();
    until("all four are named", || withdrawal.blockers().holders.len() == 4)
        .await;
    _ = withdraw("crypt/debug")
        .unwrap()
        .withdrawn_within(PATIENCE)
        .await
        .unwrap();
    whole.end();
    until("two are named", || withdrawal.blockers().holders.len() == 2).await;
    part.end();
    _ = withdrawal.withdrawn_within(PATIENCE).await.unwrap();
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn not_on_a_system_filesystem_that_is_or_was_bound_into_a_zone_root() {
    let Some((sled, [bound, unbound])) = sled::isolated().await else { return };
    let disk = Volume::ext4(scratch().join("usr"));
    let memory = scratch().join("run");
    mount_tmpfs("tmpfs", &memory);
    let users = [&disk.dir, &memory].map(|dir| Outsiders::using(dir));
    let boot = |id| {
        let zone = mount_dataset(&sled, id, "crypt/zone/oxz");
        let usr = bind_at(&disk.dir, zone.join("root/usr"));
        [usr, bind_at(&memory, zone.join("root/run")), zone]
    };
    let (_running, halted) = (boot(bound), boot(unbound));
    look_at_mounts(&sled).await;
    halted.iter().for_each(|dir| unmount_now(dir));

    _ = proof(&sled.expunge(unbound).await).await;
    _ = proof(&sled.expunge(bound).await).await;
    users.into_iter().for_each(Outsiders::end);
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn on_a_dataset_mounted_outside_its_pools_directory() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let dir = scratch().join("var/fm");
    mount_tmpfs(&format!("{}/backing/fmd", sled.spec(id).pool()), &dir);
    _ = Outsiders::using(&dir).delay(&sled.expunge(id).await).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn not_on_another_pools_dataset_in_this_ones_place() {
    let Some((sled, [ours, theirs])) = sled::isolated().await else { return };
    let dir = debug_dir(&sled, ours);
    mount_tmpfs(&sled.location(theirs, DatasetName::DEBUG).zfs_name(), &dir);
    let outsiders = Outsiders::using(&dir);
    _ = proof(&sled.expunge(ours).await).await;
    _ = outsiders.delay(&sled.expunge(theirs).await).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn in_a_snapshot_across_a_lazy_unmount() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let (dir, holder) =
        (mount_dataset(&sled, id, "crypt/debug"), lease(&sled, id));
    path(&holder, "file").write("used").await.unwrap();
    let snapshot = path(&holder, "").location().in_snapshot("s").unwrap();
    mount_tmpfs(&snapshot.zfs_name(), &sled.real_path(&snapshot));
    holder.disk().path(&snapshot).unwrap().metadata().await.unwrap();
    let outsiders = Outsiders::using(&sled.real_path(&snapshot));
    unmount_lazily(&dir);
    holder.release();
    _ = outsiders.delay(&sled.expunge(id).await).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn on_a_zvol_or_a_filesystem_on_one() {
    let Some((sled, [id, other])) = sled::isolated().await else { return };
    let volume = Volume::ext4(scratch().join("guest"));
    let links = sled.root().join(format!("dev/zvol/{}", sled.spec(id).pool()));
    fs::create_dir_all(&links).unwrap();
    symlink(&volume.device, links.join("volume")).unwrap();
    let outsiders = Outsiders::using(&volume.dir);
    _ = proof(&sled.expunge(other).await).await;

    // This process has the device open for as long as it has the volume.
    let release = sled.expunge(id).await;
    until("all three are named", || release.blockers().holders.len() == 3)
        .await;
    drop(volume);
    _ = outsiders.delay(&release).await;
}

/// The pool's filesystem leaves this table in both cases.
#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn in_another_namespace_only_if_the_device_is_still_the_pools() {
    let Some((sled, [kept, gone])) = sled::isolated().await else { return };
    let dir = scratch().join("private");
    fs::create_dir(&dir).unwrap();
    // The numbers are shared by the whole machine, so another mount may win.
    let stranger = loop {
        let debug = mount_dataset(&sled, gone, "crypt/debug");
        let device = fs::metadata(&debug).unwrap().dev();
        look_at_mounts(&sled).await;
        unmount_now(&debug);
        let mount = r#"mount -t tmpfs other "$0""#;
        let stranger = Outsiders::in_another_namespace(mount, &dir).await;
        if stranger.working_device() == device {
            break stranger;
        }
        stranger.end();
    };
    _ = proof(&sled.expunge(gone).await).await;
    stranger.end();

    let debug = mount_dataset(&sled, kept, "crypt/debug");
    look_at_mounts(&sled).await;
    let outsider = Outsiders::in_another_namespace("true", &debug).await;
    unmount_now(&debug);
    _ = outsider.delay(&sled.expunge(kept).await).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn not_on_another_disk_that_reuses_the_block_device() {
    let Some((sled, [old, new])) = sled::isolated().await else { return };
    let mut volume = mount_debug(&sled, old);
    path(&lease(&sled, old), "file").write("used").await.unwrap();
    volume.unmount();

    volume.dir = debug_dir(&sled, new);
    volume.format();
    volume.mount();
    let outsiders = Outsiders::using(&volume.dir);
    _ = proof(&sled.expunge(old).await).await;
    _ = outsiders.delay(&sled.expunge(new).await).await;
}

/// As with ZFS, each tmpfs gets the lowest device number that is free.
#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn not_on_another_disk_that_reuses_the_device_number() {
    let Some((sled, [old, new])) = sled::isolated().await else { return };
    let mount = async |id| {
        let source = format!("{}/{}", sled.spec(id).pool(), DatasetName::DEBUG);
        mount_tmpfs(&source, &debug_dir(&sled, id));
        offer_debug(&sled, id).await;
        fs::metadata(debug_dir(&sled, id)).unwrap().dev()
    };
    let unmount = |id| {
        unmount(debug_dir(&sled, id).as_str(), UnmountFlags::empty()).unwrap();
    };
    // The numbers are shared by the whole machine, so another mount may win.
    loop {
        let device = mount(old).await;
        unmount(old);
        if mount(new).await == device {
            break;
        }
        unmount(new);
    }

    let outsiders = Outsiders::using(&debug_dir(&sled, new));
    _ = proof(&sled.expunge(old).await).await;
    _ = outsiders.delay(&sled.expunge(new).await).await;
}
