//! A sick pool delays only itself, even when it hangs the mount table or a
//! process that the audit must inspect.

use std::process::{Child, Command, Stdio};
use std::{fs, io};

use disk_lease::testing::TestSled;
use disk_lease::{
    AuditReport, Blockers, DatasetName, DiskId, DiskState, FactError,
    Unanswered, Wait,
};
use futures::FutureExt;

use crate::pool::{Pool, spawn, tune};
use crate::process::{Usage, report};
use crate::run::run;
use crate::sled::{
    self, assert_no_proof, end, export, is_exported, lease, nested, outsider,
    path, status, until, until_blocked_in,
};

fn names(blockers: Blockers, culprit: &Unanswered) -> bool {
    blockers.waiting_for.contains(&Wait::Unanswered { from: culprit.clone() })
}

/// Starts one scan after another, each of which gives up on `culprit`.
async fn assert_threads_are_bounded(
    sled: &TestSled,
    id: DiskId,
    culprit: &Unanswered,
    blocked_in: &str,
) {
    const SCANS: usize = 16;
    let blocked = || {
        let tasks = fs::read_dir("/proc/self/task").unwrap();
        let stacks = tasks.filter_map(|task| {
            fs::read_to_string(task.unwrap().path().join("stack")).ok()
        });
        stacks.filter(|stack| stack.contains(blocked_in)).count()
    };
    let mut threads = Vec::new();
    for n in 0..SCANS {
        let name = DatasetName::DEBUG.child(n.to_string()).unwrap();
        let withdrawal = sled.registry().withdraw_dataset(id, name).unwrap();
        until("it is named", || names(withdrawal.blockers(), culprit)).await;
        // Another may be passing through, on a question that is answered.
        until("one thread waits for it", || blocked() == 1).await;
        threads.push(Usage::now().threads);
    }
    report(format!("threads after each scan: {threads:?}"));
    // Idle threads come and go, but not one for each scan.
    assert!(threads[SCANS - 1] < threads[0] + SCANS as u64 / 2);
}

#[derive(Clone, Copy, PartialEq)]
enum Sickness {
    Slow,
    Dead,
}

/// Starts a rollback that does not end. It has the dataset locked, so whoever
/// reads the mount table waits.
async fn hang_the_mount_table(pool: &Pool, sickness: Sickness) -> Child {
    // ZFS refuses a rollback once it knows that the device has failed.
    tune("zfs_txg_timeout", 3600);
    let snapshot = pool.snapshot("s");
    let file = format!("of={}", pool.path("file"));
    if sickness == Sickness::Slow {
        pool.device.throttle(10_000);
    }
    run(&["dd", "if=/dev/urandom", &file, "bs=1M", "count=16"]);
    if sickness == Sickness::Dead {
        pool.device.fail();
    }
    let rollback = spawn(&["zfs", "rollback", &snapshot]);
    until_blocked_in("zfs_ioc_rollback", &rollback).await;
    rollback
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_rollback_on_a_slow_pool() {
    a_rollback(Sickness::Slow).await;
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_rollback_on_a_dead_pool() {
    a_rollback(Sickness::Dead).await;
}

/// The runtime has one thread, so a call that waited would hang the test.
async fn a_rollback(sickness: Sickness) {
    let Some((sled, [sick, healthy, leaving])) = sled::boot().await else {
        return;
    };
    let registry = sled.registry();
    let holder = lease(&sled, healthy.id);
    let data: DatasetName = "crypt/data".parse().unwrap();
    let mut rollback = hang_the_mount_table(&sick, sickness).await;
    let mut control = spawn(&["grep", "-q", "nothing", "/proc/self/mountinfo"]);
    until_blocked_in("zpl_show_devname", &control).await;

    let repeated = registry.offer_dataset(healthy.id, DatasetName::DEBUG);
    assert_eq!(repeated.now_or_never(), Some(Ok(())));
    let first = registry.offer_dataset(healthy.id, data.clone()).await;
    assert!(matches!(first, Err(FactError::MountTable(_))), "{first:?}");
    let lost = registry.lose(sick.id).unwrap();
    let release = sled.expunge(leaving.id).await;
    path(&holder, "file").write("carries on").await.unwrap();
    let inner = holder.disk().dataset(nested()).unwrap().join("file").unwrap();
    inner.replace("carries on").await.unwrap();
    assert_eq!(inner.read().await.unwrap(), b"carries on");

    // These depend on where things are mounted now, so they fail and never guess.
    let locate = || holder.disk().locate(healthy.path("nested/file"));
    let command = || holder.disk().command("cat").leased_arg(&inner).output();
    let real_path = || inner.with_real_path(|real| real.to_owned());
    for error in
        [locate().await.err(), command().await.err(), real_path().await.err()]
    {
        assert_eq!(error.unwrap().io_kind(), io::ErrorKind::TimedOut);
    }
    assert_eq!(status(&sled, healthy.id).state, DiskState::Managed);

    let table = Unanswered::MountTable;
    until("the table is named", || names(release.blockers(), &table)).await;
    assert_no_proof(&release).await;
    assert_threads_are_bounded(&sled, healthy.id, &table, "show_devname").await;
    println!("{}", registry.inventory());
    assert!(control.try_wait().unwrap().is_none(), "the table answered");

    match sickness {
        Sickness::Slow => sick.device.throttle(0),
        Sickness::Dead => sick.revive(),
    }
    assert!(rollback.wait().unwrap().success());
    control.wait().unwrap();
    export(&sled, &release, &leaving).await;
    export(&sled, &lost, &sick).await;

    registry.offer_dataset(healthy.id, data).await.unwrap();
    assert_eq!(locate().await.unwrap().location(), inner.location());
    assert_eq!(command().await.unwrap().stdout, b"carries on");
    assert_eq!(real_path().await.unwrap(), healthy.path("nested/file"));
}

/// Kills the pool, and gives a process that is stuck in `mmap` there, with its
/// own address space locked.
async fn hang_a_process(pool: &Pool) -> Child {
    // glibc maps a locale without reading it first, and mapping sets the atime.
    fs::create_dir(pool.path("locale")).unwrap();
    fs::write(pool.path("locale/LC_CTYPE"), "not one").unwrap();
    pool.kill().await;
    let stuck = Command::new("bash")
        .args(["-c", "true"])
        .env("LOCPATH", pool.path(""))
        .env("LC_CTYPE", "locale")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    until_blocked_in("generic_file_mmap", &stuck).await;
    stuck
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_process_stuck_in_mmap_on_a_dead_pool() {
    let Some((sled, [dead, healthy, busy])) = sled::boot().await else {
        return;
    };
    let mut stuck = hang_a_process(&dead).await;
    let maps = format!("/proc/{}/maps", stuck.id());
    let mut control = spawn(&["grep", "-q", "nothing", &maps]);
    until_blocked_in("m_start", &control).await;
    let command = Some("bash".into());
    let culprit = Unanswered::Process { pid: stuck.id(), command };
    assert_threads_are_bounded(&sled, healthy.id, &culprit, "m_start").await;

    // The export may be tried only when nothing is counted, and nobody named.
    let untried = async |_| -> Result<(), String> { panic!("tried too soon") };
    let holder = lease(&sled, busy.id);
    let shell = outsider(|c| c.current_dir(busy.path("")));
    let held = sled.expunge(busy.id).await;
    assert!(held.export_unaudited(untried).await.is_err());
    holder.release();
    until("the shell is named", || !held.blockers().holders.is_empty()).await;
    assert!(held.export_unaudited(untried).await.is_err());

    let release = sled.expunge(healthy.id).await;
    until("the pid is named", || names(release.blockers(), &culprit)).await;
    assert_no_proof(&release).await;
    println!("{}", sled.registry().inventory());
    let pool = healthy.clone();
    release
        .export_unaudited(async move |_| pool.try_export())
        .await
        .unwrap()
        .unwrap();
    assert!(is_exported(&sled, healthy.id));
    assert_eq!(healthy.state(), None);

    let proof = sled::proof(&release).await;
    assert_eq!(proof.audit(), &AuditReport::Exported);

    // An export by hand looks like a lazy unmount, until the owner reports it.
    end(shell);
    busy.try_export().unwrap();
    assert_no_proof(&held).await;
    let pool = busy.clone();
    let check = async move |_| pool.state().map_or(Ok(()), Err);
    held.export_unaudited(check).await.unwrap().unwrap();
    assert!(is_exported(&sled, busy.id));
    assert!(control.try_wait().unwrap().is_none(), "the process answered");

    dead.revive();
    stuck.wait().unwrap();
    control.wait().unwrap();
    export(&sled, &sled.expunge(dead.id).await, &dead).await;
}
