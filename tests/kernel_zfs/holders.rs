//! A release names what keeps a pool busy, and nothing else.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};

use disk_lease::{DatasetName, Holder};
use rustix::mount::{UnmountFlags, unmount};
use tokio::sync::oneshot;

use crate::pool::{Pool, spawn};
use crate::run::run;
use crate::sled::{
    self, PATIENCE, assert_held_by, assert_no_proof, end, export, lease,
    nested, outsider, path, pids, until, until_blocked_in,
};

/// Makes a zvol, and its link as udev would. Gives the link.
async fn create_zvol(pool: &Pool, name: &str, device: &str) -> String {
    let name = pool.dataset(name);
    run(&["zfs", "create", "-pV", "16M", &name]);
    until("the zvol appears", || fs::exists(device).unwrap()).await;
    let link = format!("/dev/zvol/{name}");
    fs::create_dir_all(link.rsplit_once('/').unwrap().0).unwrap();
    symlink(device, &link).unwrap();
    link
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_process_with_a_zvol_open() {
    let Some((sled, [pool, other])) = sled::boot().await else { return };
    let link = create_zvol(&pool, "volumes/vol", "/dev/zd0").await;
    create_zvol(&other, "volumes/vol", "/dev/zd16").await;
    let vm = outsider(|c| c.stdin(File::open(link).unwrap()));

    // It holds neither another pool, nor another dataset of its own.
    export(&sled, &sled.expunge(other.id).await, &other).await;
    let withdraw =
        |name| sled.registry().withdraw_dataset(pool.id, name).unwrap();
    drop(withdraw(nested()).withdrawn_within(PATIENCE).await.unwrap());
    let volumes = withdraw("volumes".parse().unwrap());
    let is_named = || pids(volumes.blockers().holders) == [vm.id()];
    until("the withdrawal names it", is_named).await;

    let release = sled.expunge(pool.id).await;
    assert_held_by(&release, &vm).await;

    // The control: an export waits for it, with no mount left to audit.
    let mut early = spawn(&["zpool", "export", &pool.name]);
    until_blocked_in("spa_export_common", &early).await;
    assert_held_by(&release, &vm).await;
    assert!(early.try_wait().unwrap().is_none());
    end(vm);
    drop(sled::proof(&release).await);
    assert!(early.wait().unwrap().success());
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_process_in_a_snapshot_across_a_lazy_unmount() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    fs::write(pool.path("file"), "old").unwrap();
    pool.snapshot("s");
    let holder = lease(&sled, pool.id);
    let debug = holder.disk().dataset(DatasetName::DEBUG).unwrap();
    debug.snapshot("s").unwrap().join("file").unwrap().read().await.unwrap();
    holder.release();

    let file = File::open(pool.path(".zfs/snapshot/s/file")).unwrap();
    let reader = outsider(|c| c.stdin(file));
    run(&["umount", "-l", pool.dir.as_str()]);
    let release = sled.expunge(pool.id).await;
    assert_held_by(&release, &reader).await;
    pool.assert_busy();
    end(reader);
    export(&sled, &release, &pool).await;
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn processes_across_lazy_unmounts_straight_after_the_offers() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    let mut shells = Vec::new();
    for n in 0..5 {
        let name = DatasetName::DEBUG.child(n.to_string()).unwrap();
        run(&["zfs", "create", &pool.dataset(name.as_str())]);
        let dir = pool.path(&n.to_string());
        shells.push(outsider(|c| c.current_dir(&dir)));
        sled.registry().offer_dataset(pool.id, name).await.unwrap();
        unmount(dir.as_str(), UnmountFlags::DETACH).unwrap();
    }
    let release = sled.expunge(pool.id).await;
    let all = Vec::from_iter(shells.iter().map(|shell| shell.id()));
    sled::assert_no_proof(&release).await;
    let are_named = || sled::pids(release.blockers().holders) == all;
    sled::until("the release names exactly them", are_named).await;
    shells.into_iter().for_each(end);
    export(&sled, &release, &pool).await;
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_process_on_a_dataset_mounted_outside_its_pools_directory() {
    let Some((sled, [pool, host])) = sled::boot().await else { return };
    let dir = host.path("data");
    let mountpoint = format!("mountpoint={dir}");
    run(&["zfs", "create", "-o", &mountpoint, &pool.dataset("delegated")]);
    let shell = outsider(|c| c.current_dir(&dir));

    let release = sled.expunge(pool.id).await;
    assert_held_by(&release, &shell).await;
    pool.assert_busy();
    end(shell);
    export(&sled, &release, &pool).await;
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn not_a_process_on_a_pool_that_reuses_the_device_numbers() {
    let Some((sled, [old, new])) = sled::boot().await else { return };
    let number = |pool: &Pool| pool.path("").metadata().unwrap().dev();
    path(&lease(&sled, old.id), "file").write("used").await.unwrap();
    let reused = number(&old);
    old.try_export().unwrap();
    new.try_export().unwrap();
    new.import();
    assert_eq!(number(&new), reused);

    let shell = outsider(|c| c.current_dir(new.path("")));
    drop(sled::proof(&sled.expunge(old.id).await).await);
    assert_held_by(&sled.expunge(new.id).await, &shell).await;
    end(shell);
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_command_and_a_real_path_outlast_a_fence() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    let holder = lease(&sled, pool.id);
    let dir = path(&holder, "");
    let sleep = holder.disk().command("sleep").arg("3600").current_dir(&dir);
    let child = sleep.spawn().await.unwrap();

    let (finish, finished) = oneshot::channel::<()>();
    let unported = dir.with_real_path_async(async |real| {
        let _file = File::create(real.join("file")).unwrap();
        _ = finished.await;
    });
    let owner = async {
        until("the closure runs", || pool.path("file").exists()).await;
        let release = sled.expunge(pool.id).await;
        release.fence();
        assert_no_proof(&release).await;
        assert!(matches!(
            release.blockers().holders[..],
            [Holder::Command { .. }, Holder::RealPath { .. }]
        ));
        println!("{}", sled.registry().inventory());
        child.kill().unwrap();
        child.wait().await.unwrap();
        assert_no_proof(&release).await;
        pool.assert_busy();
        drop(finish);
        export(&sled, &release, &pool).await;
    };
    tokio::join!(unported, owner).0.unwrap();
}
