//! A hung disk delays only its own users.
//!
//! Every test here has a single-threaded runtime, so a call or a drop that
//! blocked would hang it.

use std::fs;
use std::time::{Duration, Instant};

use disk_lease::testing::TestSled;
use disk_lease::{
    DiskId, DiskState, Holder, Lease, Location, Op, Operation, Release,
    ReleaseError,
};
use futures::future::{maybe_done, try_join_all};
use futures::poll;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use crate::namespace::scratch;
use crate::process::{Usage, report, until};
use crate::sled::{
    self, PATIENCE, debug_dir, expunge_and_unmount, lease, mount_debug, names,
    path, proof,
};
use crate::volume::Volume;

const THREADS_PER_DISK: usize = 16;
/// Enough to take every thread of a disk, were each to take one.
const MANY: usize = 4 * THREADS_PER_DISK;
/// Long enough to copy that a freeze is likely to come partway.
const LARGE: usize = 48 << 20;

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn ten_thousand_waiting_operations_stall_nothing_else() {
    const WRITES: usize = 10_000;
    let Some((sled, ids)) = sled::isolated().await else { return };
    let [volume, _, spare_volume] = &ids.map(|id| mount_debug(&sled, id));
    let [id, healthy, spare] = ids;
    let threads_before = Usage::now().threads;

    let frozen = volume.freeze();
    let holder = lease(&sled, id);
    let writes = (0..WRITES).map(|n| path(&holder, n.to_string()).write("x"));
    let writes = start(writes).await;
    until("the disk's threads hang", || hung() >= THREADS_PER_DISK).await;
    let threads = Usage::now().threads - threads_before;
    assert!(threads <= THREADS_PER_DISK as u64, "{threads} more threads");

    let healthy_io = check_usable(&sled, healthy).await;
    let started = Instant::now();
    let inventory = sled.registry().inventory();
    let inventory_took = started.elapsed();
    assert!(inventory.disks.iter().all(|d| d.state == DiskState::Managed));
    expunge_and_unmount(&sled, spare, spare_volume).await;
    let mut slowest_tick = Duration::ZERO;
    for _ in 0..100 {
        let started = Instant::now();
        sleep(Duration::from_millis(1)).await;
        slowest_tick = slowest_tick.max(started.elapsed());
    }

    drop(writes);
    holder.release();
    let release = sled.expunge(id).await;
    let (_, stuck) = stuck_work(&release).await;
    assert!(stuck.iter().all(|operation| operation.action == "write"));
    let mut stuck: Vec<_> =
        stuck.iter().map(|o| o.location.relative_path().to_owned()).collect();
    stuck.sort();
    assert_eq!(stuck.len(), WRITES);

    drop(frozen);
    let thawed = Instant::now();
    let _proof = proof(&release).await;
    let drained = thawed.elapsed();
    volume.unmount();
    volume.mount();
    assert_eq!(names(&volume.dir), [stuck, vec!["lost+found".into()]].concat());

    let _frozen = volume.freeze();
    let threads_before = Usage::now().threads;
    for n in 0..WRITES {
        tokio::spawn(tokio::fs::write(volume.dir.join(n.to_string()), "x"));
    }
    tokio::task::yield_now().await;
    until("tokio's threads hang", || hung() >= 512).await;
    let write = tokio::fs::write(debug_dir(&sled, healthy).join("file"), "x");
    let control = timeout(Duration::from_secs(1), write).await;
    assert!(control.is_err(), "tokio::fs could still use the healthy disk");
    report(format!(
        "{WRITES} writes waiting on {threads} threads; healthy disk \
         {healthy_io:.1?}, inventory {inventory_took:.1?}, slowest 1 ms timer \
         {slowest_tick:.1?}, proof {drained:.1?} after the thaw; tokio::fs: {} \
         threads, healthy disk stalled",
        Usage::now().threads - threads_before,
    ));
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_hung_fsync_is_named_and_stalls_nothing_else() {
    let Some((sled, [id, healthy])) = sled::isolated().await else { return };
    let backing = Volume::ext4(scratch().join("backing"));
    let volume = Volume::new("ext4", 64, &backing.dir, debug_dir(&sled, id));
    mount_debug(&sled, healthy);
    let holder = lease(&sled, id);
    let mut file = path(&holder, "file").create().await.unwrap();

    let frozen = backing.freeze();
    // Only now, or the kernel might write it back and leave the sync no work.
    file.write_all(b"durable").await.unwrap();
    let sync = start([file.sync_all()]).await;
    until("the sync hangs", is_syncing).await;
    let healthy_io = check_usable(&sled, healthy).await;
    drop(sync);
    drop(file);
    holder.release();
    let release = sled.expunge(id).await;
    release.fence();
    let (files, _) = stuck_work(&release).await;
    assert!(files.iter().map(Location::relative_path).eq(["file"]));

    drop(frozen);
    let _proof = proof(&release).await;
    volume.unmount();
    report(format!(
        "1 file named, even after a fence; healthy disk {healthy_io:.1?}"
    ));
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn dropping_files_does_not_block() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let holder = lease(&sled, id);
    let dir = path(&holder, "dir");
    dir.create_dir().await.unwrap();
    let mut files = Vec::new();
    for n in 0..MANY {
        let at = |kind| dir.join(format!("{kind}{n}")).unwrap();
        files.push((
            at("plain").create().await.unwrap(),
            at("owned").create().await.unwrap().into_owned().unwrap(),
            at("staged").stage().await.unwrap(),
            // Closing a file that has no name frees its inode, which is a
            // change.
            dir.tempfile().await.unwrap(),
        ));
    }

    let frozen = volume.freeze();
    for (plain, owned, staged, _) in &mut files {
        plain.write_all(b"accepted").await.unwrap();
        owned.write_all(b"accepted").await.unwrap();
        staged.write_all(b"discarded").await.unwrap();
    }
    until("the disk's threads hang", || hung() >= THREADS_PER_DISK).await;
    let started = Instant::now();
    drop(files);
    holder.release();
    let took = started.elapsed();
    let release = sled.expunge(id).await;
    assert_eq!(stuck_work(&release).await.0.len(), 4 * MANY);

    drop(frozen);
    let _proof = proof(&release).await;
    volume.unmount();
    volume.mount();
    let dir = volume.dir.join("dir");
    assert_eq!(names(&dir).len(), 2 * MANY);
    for name in names(&dir) {
        assert_eq!(fs::read(dir.join(name)).unwrap(), b"accepted");
    }
    report(format!(
        "{} files dropped in {took:.1?}, and no byte lost",
        4 * MANY
    ));
}

#[derive(Clone, Copy, Debug)]
enum Direction {
    ToFrozen,
    FromFrozen,
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn copies_to_a_frozen_disk_do_not_stall_their_source() {
    copy_while_frozen(Direction::ToFrozen).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn copies_from_a_frozen_disk_do_not_stall_their_destination() {
    copy_while_frozen(Direction::FromFrozen).await;
}

/// The healthy disk stays usable while copies wait, and can be relinquished
/// once they are cancelled.
async fn copy_while_frozen(direction: Direction) {
    let Some((sled, ids)) = sled::isolated().await else { return };
    let [volume, healthy_volume] = &ids.map(|id| mount_debug(&sled, id));
    let [holder, healthy] = ids.map(|id| lease(&sled, id));
    let (from, to, destination) = match direction {
        Direction::ToFrozen => (&healthy, &holder, volume),
        Direction::FromFrozen => (&holder, &healthy, healthy_volume),
    };
    let (source, content) = (path(from, "source"), vec![7; LARGE]);
    source.write(&content).await.unwrap();
    let copy = |name: &str| source.copy(&path(to, name));

    let has_begun = async |name: &str| {
        until("the copy begins", || destination.dir.join(name).exists()).await;
    };

    // No disk is frozen yet, so even its first poll may see a copy finish.
    let mut resumed = Box::pin(maybe_done(copy("resumed")));
    _ = poll!(tokio::task::unconstrained(&mut resumed));
    has_begun("resumed").await;
    let frozen = volume.freeze();
    let writes = occupy_threads(&holder).await;
    check_usable(&sled, ids[1]).await;
    drop(frozen);
    resumed.as_mut().await;
    assert_eq!(resumed.as_mut().take_output().unwrap().unwrap(), LARGE as u64);
    drop(resumed);
    assert!(fs::read(destination.dir.join("resumed")).unwrap() == content);
    try_join_all(writes).await.unwrap();

    let mut cancelled = copy("cancelled");
    _ = poll!(tokio::task::unconstrained(&mut cancelled));
    has_begun("cancelled").await;
    let frozen = volume.freeze();
    drop(occupy_threads(&holder).await);
    let mut copies: Vec<_> =
        (0..MANY).map(|n| copy(&format!("copy{n}"))).collect();
    let mut healthy_io = Duration::ZERO;
    // Each pass lets the copies take any step that needs only the healthy disk.
    for _ in 0..3 {
        copies = start(copies).await;
        healthy_io = healthy_io.max(check_usable(&sled, ids[1]).await);
    }
    drop((copies, cancelled));
    healthy.release();
    expunge_and_unmount(&sled, ids[1], healthy_volume).await;

    drop(frozen);
    holder.release();
    expunge_and_unmount(&sled, ids[0], volume).await;
    report(format!(
        "{} copies waiting; healthy disk {healthy_io:.1?}, and unmounted \
         before the thaw",
        MANY + 1
    ));
}

/// Polls each operation once, and checks that it has to wait.
async fn start<'l, T>(
    operations: impl IntoIterator<Item = Op<'l, T>>,
) -> Vec<Op<'l, T>> {
    let mut operations: Vec<_> = operations.into_iter().collect();
    for operation in &mut operations {
        assert!(poll!(tokio::task::unconstrained(operation)).is_pending());
    }
    operations
}

/// Reads go on during a freeze, unless they queue behind these.
async fn occupy_threads(holder: &Lease) -> Vec<Op<'_, ()>> {
    let write = |n| path(holder, format!("filler{n}")).write("x");
    let writes = start((0..MANY).map(write)).await;
    until("the disk's threads hang", || hung() >= THREADS_PER_DISK).await;
    writes
}

/// How many of this process's threads are in uninterruptible sleep.
fn hung() -> usize {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let stats = threads.flat_map(|t| fs::read_to_string(t.path().join("stat")));
    stats.filter(|stat| stat.contains(") D ")).count()
}

/// Whether one of this process's threads is asleep in `fsync`.
fn is_syncing() -> bool {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let mut calls =
        threads.flat_map(|t| fs::read_to_string(t.path().join("syscall")));
    calls.any(|call| call.starts_with(&format!("{} ", libc::SYS_fsync)))
}

/// Gives the time that a durable write and a read took.
async fn check_usable(sled: &TestSled, id: DiskId) -> Duration {
    let (holder, started) = (lease(sled, id), Instant::now());
    let file = path(&holder, "probe");
    let round_trip = async {
        file.replace("healthy").await.unwrap();
        assert_eq!(file.read().await.unwrap(), b"healthy");
    };
    timeout(PATIENCE, round_trip).await.expect("the healthy disk is stalled");
    started.elapsed()
}

/// The open files and operations that a release names, when it gives no proof.
async fn stuck_work(release: &Release) -> (Vec<Location>, Vec<Operation>) {
    let outcome = release.relinquished_within(Duration::from_millis(200)).await;
    let Err(ReleaseError::TimedOut(blockers)) = outcome else {
        panic!("a hung disk gave {outcome:?}");
    };
    let mut work = (Vec::new(), Vec::new());
    for holder in blockers.holders {
        assert_eq!(holder.consumer(), Some("test"));
        let Holder::Lease { released: true, open_files, operations, .. } =
            holder
        else {
            panic!("unexpected holder: {holder}");
        };
        work.0.extend(open_files);
        work.1.extend(operations);
    }
    work
}
