//! A pool that dies under load gets a true answer, and never a proof.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use disk_lease::testing::TestSled;
use disk_lease::{Generation, Holder, Lease, Registry, Removal};
use slog::{Discard, Logger, o};
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::guest;
use crate::pool::{Pool, mounted, spawn, tune};
use crate::run::run;
use crate::sled::{
    self, PATIENCE, assert_held_by, assert_no_proof, export, is_exported,
    is_stuck, lease, path, until, until_blocked_in,
};

const WRITERS: usize = 4;

/// Takes no notice of a request to let go.
async fn write_until_refused(lease: Lease, name: String) {
    let file = path(&lease, &name);
    while file.replace([7; 4096]).await.is_ok() {}
}

/// Kills the pool while it has synchronous writes in flight.
async fn kill_under_load(sled: &TestSled, pool: &Pool) {
    for n in 0..WRITERS {
        tokio::spawn(write_until_refused(lease(sled, pool.id), n.to_string()));
    }
    let has_written = |n: usize| pool.path(&n.to_string()).exists();
    until("each has written", || (0..WRITERS).all(has_written)).await;
    pool.device.fail();
    pool.until_suspended().await;
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn is_stuck_with_failmode_wait() {
    is_stuck_until_the_device_returns("failmode=wait").await;
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn is_stuck_with_failmode_continue() {
    is_stuck_until_the_device_returns("failmode=continue").await;
}

async fn is_stuck_until_the_device_returns(failmode: &str) {
    let Some((sled, [dead, healthy])) = sled::boot().await else { return };
    let registry = sled.registry();
    run(&["zpool", "set", failmode, &dead.name]);
    let zone =
        path(&lease(&sled, dead.id), "").prepare_claim("zone").unwrap().begin();
    kill_under_load(&sled, &dead).await;

    // The control: until the owner gives up on the disk, `flush` waits for it.
    let mut flush = std::pin::pin!(registry.flush());
    assert!(timeout(Duration::from_secs(3), &mut flush).await.is_err());
    let release = registry.lose(dead.id).unwrap();
    assert_no_proof(&release).await;
    assert!(!is_stuck(&sled, dead.id), "a fence might still free it");
    release.fence();
    assert_no_proof(&release).await;
    assert!(!is_stuck(&sled, dead.id), "its zone has still to be halted");
    zone.retract();
    until("it is said to be stuck", || is_stuck(&sled, dead.id)).await;
    println!("{}", registry.inventory());
    let holders = release.blockers().holders;
    assert!(holders.iter().any(|holder| matches!(holder,
        Holder::Lease { operations, .. } if !operations.is_empty())));

    let holder = lease(&sled, healthy.id);
    let mut file = path(&holder, "file").create().await.unwrap();
    file.write_all(b"accepted").await.unwrap();
    timeout(PATIENCE, flush).await.expect("the earlier flush gives up on it");
    timeout(PATIENCE, registry.flush()).await.expect("a flush passes it by");
    assert_eq!(fs::read(healthy.path("file")).unwrap(), b"accepted");
    drop(file);
    holder.release();

    // The control plane gets its answer for the other disk.
    let release = sled.expunge(dead.id).await;
    export(&sled, &sled.expunge(healthy.id).await, &healthy).await;
    assert_no_proof(&release).await;
    let inventory = registry.inventory();
    assert_eq!(inventory.progress(dead.id, Generation(2)), Removal::Stuck);
    assert_eq!(
        inventory.progress(healthy.id, Generation(3)),
        Removal::Exported
    );
    assert_eq!(inventory.relinquished_through, Some(Generation(1)));
    let untried = async |_| -> Result<(), String> { panic!("it is held") };
    assert!(release.export_unaudited(untried).await.is_err());
    println!("{}", registry.inventory());

    dead.revive();
    export(&sled, &release, &dead).await;
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn is_stuck_behind_leased_commands() {
    let Some((sled, [dead, healthy])) = sled::boot().await else { return };
    // Or its timer might write first, and `zfs` would then fail.
    tune("zfs_txg_timeout", 3600);
    run(&["zpool", "sync"]);
    dead.device.fail();
    let holder = lease(&sled, dead.id);
    let zfs = |args: [&str; 2]| holder.disk().command("zfs").args(args).spawn();
    let snapshot = format!("{}@logs", dead.dataset("crypt/debug"));
    let snapshot = zfs(["snapshot", &snapshot]).await.unwrap();
    let create =
        zfs(["create", &dead.dataset("crypt/debug/new")]).await.unwrap();
    dead.until_suspended().await;

    let release = sled.registry().lose(dead.id).unwrap();
    release.fence();
    until("it is said to be stuck", || is_stuck(&sled, dead.id)).await;
    let holders = release.blockers().holders;
    assert!(holders.iter().all(|h| matches!(h, Holder::Command { .. })));
    export(&sled, &sled.expunge(healthy.id).await, &healthy).await;

    dead.revive();
    for command in [snapshot, create] {
        command.wait().await.unwrap();
    }
    export(&sled, &sled.expunge(dead.id).await, &dead).await;
}

/// Gives a command five seconds, and says whether it succeeded.
async fn succeeds(words: &[&str]) -> bool {
    let mut command = tokio::process::Command::new(words[0]);
    let status = command.args(&words[1..]).status();
    let status = timeout(Duration::from_secs(5), status).await;
    println!("{words:?}: {status:?}");
    status.is_ok_and(|status| status.unwrap().success())
}

/// What `docs/operating.md` says of a device that never returns.
#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn is_freed_by_no_force_but_a_power_cycle() {
    let Some(boot) = guest::enter_with(&[]) else { return };
    if boot == 2 {
        let log = Logger::root(Discard, o!());
        let (registry, recovery) = Registry::new(&log, <_>::default()).unwrap();
        registry.use_only_these_disks(Generation(3), []).unwrap();
        recovery.finish();
        assert_eq!(run(&["zpool", "list", "-H"]), "");
        assert_eq!(registry.inventory().exported_through, Some(Generation(3)));
        return;
    }

    let (sled, [dead, healthy]) = sled::create().await;
    kill_under_load(&sled, &dead).await;
    sled.registry().fail(dead.id, "the pool is suspended").unwrap();
    let release = sled.expunge(dead.id).await;
    release.fence();
    until("it is said to be stuck", || is_stuck(&sled, dead.id)).await;

    let (name, device) = (&dead.name, &dead.device.path());
    assert!(!succeeds(&["zpool", "offline", "-f", name, device]).await);
    assert!(!succeeds(&["zpool", "export", "-f", name]).await);
    assert!(!succeeds(&["zpool", "destroy", "-f", name]).await);
    // Whether or not this returns, it empties the mount table.
    succeeds(&["umount", "-l", dead.dir.as_str()]).await;
    let has_mounts = || mounted().iter().any(|source| source.starts_with(name));
    until("its mounts have gone", || !has_mounts()).await;
    export(&sled, &sled.expunge(healthy.id).await, &healthy).await;
    assert!(!succeeds(&["zpool", "clear", name]).await);

    assert_no_proof(&release).await;
    assert!(is_stuck(&sled, dead.id));
    assert_eq!(dead.state().unwrap(), "SUSPENDED");
    guest::cut_power();
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn that_was_idle_is_relinquished_but_its_export_hangs() {
    let Some((sled, [dead, healthy])) = sled::boot().await else { return };
    dead.kill().await;
    let release = sled.expunge(dead.id).await;

    let ((started, has_started), name) =
        (oneshot::channel(), dead.name.clone());
    let export = sled::proof(&release).await.export(async move |_| {
        let mut zpool = spawn(&["zpool", "export", &name]);
        until_blocked_in("txg_wait_synced", &zpool).await;
        started.send(()).unwrap();
        let status =
            spawn_blocking(move || zpool.wait().unwrap()).await.unwrap();
        status.success().then_some(()).ok_or(status)
    });
    assert!(timeout(Duration::from_secs(3), export).await.is_err());
    has_started.await.unwrap();
    assert!(!is_exported(&sled, dead.id));
    sled::export(&sled, &sled.expunge(healthy.id).await, &healthy).await;

    // Nobody waits for the export any longer, and its success is still recorded.
    dead.revive();
    until("it is exported", || is_exported(&sled, dead.id)).await;
    assert_eq!(dead.state(), None);
}

/// Why `docs/operating.md` has teardown write to a pool before it exports.
#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn that_zfs_has_not_noticed_is_found_by_a_write_and_not_by_an_export() {
    let Some((sled, [probed, exported, healthy])) = sled::boot().await else {
        return;
    };
    // Or its timer might write first.
    tune("zfs_txg_timeout", 3600);
    run(&["zpool", "sync"]);
    for pool in [&probed, &exported] {
        pool.device.fail();
        assert_eq!(pool.state().unwrap(), "ONLINE");
    }

    assert!(!succeeds(&["zfs", "set", "user:probe=1", &probed.name]).await);
    probed.until_suspended().await;
    run(&["zfs", "create", &healthy.dataset("in_time")]);

    let holder = lease(&sled, healthy.id);
    drop(sled::proof(&sled.expunge(exported.id).await).await);
    assert!(!succeeds(&["zpool", "export", &exported.name]).await);
    exported.until_suspended().await;
    exported.device.revive();
    assert!(!succeeds(&["zpool", "clear", &exported.name]).await);
    assert!(!succeeds(&["zfs", "create", &healthy.dataset("too_late")]).await);
    path(&holder, "file").replace("files still work").await.unwrap();
    guest::pass();
}

/// Restarting the agent frees nothing, and the new one must not say that it did.
#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn is_held_by_the_threads_of_an_agent_that_was_killed() {
    const OLD_AGENT: &str = "OLD_AGENTS_FILE";
    if let Ok(file) = env::var(OLD_AGENT) {
        let mut file = File::create(file).unwrap();
        loop {
            file.write_all(b"more").and_then(|()| file.sync_all()).unwrap();
        }
    }
    let Some((sled, [dead])) = sled::boot().await else { return };
    let mut old_agent = Command::new(env::current_exe().unwrap())
        .args(env::args().skip(1))
        .env(OLD_AGENT, dead.path("file"))
        .spawn()
        .unwrap();
    until("it writes", || dead.path("file").exists()).await;
    dead.device.fail();
    dead.until_suspended().await;
    old_agent.kill().unwrap();
    let stat = format!("/proc/{}/stat", old_agent.id());
    let is_zombie = || fs::read_to_string(&stat).unwrap().contains(") Z ");
    until("its first thread has gone", is_zombie).await;

    let release = sled.registry().lose(dead.id).unwrap();
    release.fence();
    assert_held_by(&release, &old_agent).await;
    assert!(old_agent.try_wait().unwrap().is_none());
    until("it is said to be stuck", || is_stuck(&sled, dead.id)).await;
    dead.revive();
    old_agent.wait().unwrap();
    export(&sled, &release, &dead).await;
}
