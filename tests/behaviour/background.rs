//! Work that nobody awaits delays only what depends on it, and cannot pile up.

use std::pin::pin;

use disk_lease::{Lease, LeasedPath};
use futures::FutureExt;
use futures::future::try_join_all;
use tokio::io::AsyncWriteExt;

use crate::support::*;

/// Leaves a cancelled change to `to` unfinished until the result is dropped,
/// while `to`'s own disk stays healthy. It is a copy from a stalled disk.
async fn start_slow_change(
    rig: &Rig,
    to: &LeasedPath<'_>,
) -> impl Drop + use<> {
    let source = rig.lease("source");
    path(&source, "source").write("content").await.unwrap();
    let stall = rig.stall().await;
    start_and_cancel(path(&source, "source").copy(to));
    stall
}

/// Cancels `earlier`, which gets stuck on the file `slow`. Checks that `later`
/// waits for it while unrelated work goes ahead.
async fn waits_for<T>(
    rig: &Rig,
    lease: &Lease,
    earlier: impl Future,
    later: impl Future<Output = T>,
) -> T {
    let stall = start_slow_change(rig, &path(lease, "slow")).await;
    start_and_cancel(earlier);
    let mut later = pin!(later);
    for _ in 0..20 {
        assert!((&mut later).now_or_never().is_none(), "it did not wait");
        assert!(!soon(path(lease, "other").try_exists()).await.unwrap());
    }
    drop(stall);
    soon(later).await
}

#[tokio::test]
async fn a_copy_waits_for_its_source() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease_other();
    let [slow, from, to] = ["slow", "from", "to"].map(|p| path(&lease, p));
    waits_for(&rig, &lease, slow.rename(&from), from.copy(&to)).await?;
    assert_eq!(to.read().await?, b"content");
    Ok(())
}

#[tokio::test]
async fn a_read_waits_for_a_copy() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease_other();
    let [slow, to] = ["slow", "to"].map(|p| path(&lease, p));
    let read = waits_for(&rig, &lease, slow.copy(&to), to.read()).await?;
    assert_eq!(read, b"content");
    Ok(())
}

#[tokio::test]
async fn a_source_is_not_removed_ahead_of_its_copy() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease_other();
    let [from, slow] = ["from", "slow"].map(|p| path(&lease, p));
    from.write("copied").await?;
    waits_for(&rig, &lease, from.copy(&slow), from.remove_file()).await?;
    assert_eq!(slow.read().await?, b"copied");
    Ok(())
}

#[tokio::test]
async fn a_directory_is_synced_after_changes_in_it() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease_other();
    let [slow, dir, to] = ["slow", "dir", "dir/to"].map(|p| path(&lease, p));
    dir.create_dir().await?;
    waits_for(&rig, &lease, slow.rename(&to), dir.sync_dir()).await?;
    assert_eq!(to.read().await?, b"content");
    Ok(())
}

#[tokio::test]
async fn a_file_is_created_after_the_directories_on_its_way() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let stall = rig.stall().await;
    start_and_cancel(path(&lease, "a/b/c").create_dir_all());
    stall.end_soon();
    Ok(path(&lease, "a/file").blocking().write("")?)
}

#[tokio::test]
async fn a_listing_never_shows_a_staged_file_that_was_dropped() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    for _ in 0..200 {
        drop(path(&lease, "file").stage().await?);
        assert_eq!(path(&lease, "").blocking().read_dir()?.len(), 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_flush_waits_for_an_operation_that_is_running() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    start_and_cancel(path(&lease, "file").replace(pattern(16 << 20)));
    rig.registry().flush().await;
    assert_eq!(names_in(&rig.dir), ["file"]);
    Ok(())
}

#[tokio::test]
async fn a_slow_change_delays_only_what_depends_on_it() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease_other();
    let (dir, slow) = (path(&lease, ""), path(&lease, "slow"));
    let stall = start_slow_change(&rig, &slow).await;
    start_and_cancel(slow.write("slow"));
    // These are more than the disk has threads, and they take none.
    let mut waiting: Vec<_> = (0..100).map(|_| slow.metadata()).collect();
    waiting.iter_mut().for_each(start);

    soon(dir.tempfile()).await?;
    drop(soon(dir.join("staged")?.stage()).await?);
    soon(dir.sweep_staged()).await?;
    let mut file = soon(dir.join("file")?.create()).await?;
    file.write_all(b"unrelated").await?;
    soon(file.close()).await?;
    assert!(waiting.iter_mut().all(|stat| stat.now_or_never().is_none()));
    drop(stall);
    assert!(soon(try_join_all(waiting)).await?.iter().all(|m| m.len() == 4));
    Ok(())
}

/// How many descriptors this process has open below `dir`.
#[cfg(target_os = "linux")]
fn open_below(dir: &camino::Utf8Path) -> usize {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = entries.filter_map(|entry| entry.path().read_link().ok());
    targets.filter(|target| target.starts_with(dir)).count()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn dropped_files_do_not_pile_up_behind_slow_work() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease_other();
    let real = rig.sled.dataset_dir(rig.other, DEBUG);
    path(&lease, "tree").create_dir().await?;
    let _stall = start_slow_change(&rig, &path(&lease, "tree/slow")).await;
    start_and_cancel(path(&lease, "tree").remove_dir_all());
    start_and_cancel(path(&lease, "tree").write("queued behind it"));

    for _ in 0..100 {
        let mut control = tokio::fs::File::create(rig.dir.join("file")).await?;
        control.write_all(b"bytes").await?;
        drop(control);
        // Tokio's own dropped files close whenever their threads get to run.
        until(|| open_below(&rig.dir) == 0).await;
    }
    for n in 0..1_100 {
        let mut ours = soon(path(&lease, &n.to_string()).create()).await?;
        ours.write_all(b"bytes").await?;
        drop(ours);
        assert!(open_below(&real) <= 1);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn copies_to_a_hung_disk_take_few_descriptors() -> TestResult {
    // The audit is on, since it needs descriptors too.
    let rig = Rig::with(|_| {}).await;
    let (hung, healthy) = (rig.lease("test"), rig.lease_other());
    let source = path(&healthy, "source");
    source.write(pattern(1 << 20)).await?;
    let _stall = rig.stall().await;
    for n in 0..2_000 {
        start_and_cancel(source.copy(&path(&hung, &n.to_string())));
    }
    let real = rig.sled.dataset_dir(rig.other, DEBUG);
    until(|| open_below(&real) == 16).await;
    soon(source.copy(&path(&healthy, "copy"))).await?;
    // A copy also has a directory open for a moment, as it opens its source.
    until(|| open_below(&real) == 16).await;

    healthy.release();
    drop(proof(&rig.sled.expunge(rig.other).await).await);
    assert_eq!(open_below(&real), 0);
    Ok(())
}

#[tokio::test]
async fn a_caller_that_keeps_cancelling_is_made_to_wait() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let stall = rig.stall().await;
    for _ in 0..3_000 {
        start_and_cancel(path(&lease, "file").write("cancelled"));
    }
    let started = rig.holders()[0].matches("write file").count();
    assert!((900..=1024).contains(&started), "{started}");
    let mut last = path(&lease, "file").write("last");
    start(&mut last);
    drop(stall);
    soon(last).await?;
    rig.registry().flush().await;
    assert_eq!(rig.real("file"), "last");
    Ok(())
}

#[tokio::test]
async fn cancelled_calls_on_a_file_cannot_pile_up_either() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let file = path(&lease, "file").create().await?;
    let stall = rig.stall().await;
    for len in 1..=3_000 {
        start_and_cancel(file.set_len(len));
    }
    drop(stall);
    let started = soon(file.metadata()).await?.len();
    assert!((900..=1024).contains(&started), "{started}");
    Ok(())
}

#[tokio::test]
async fn a_fence_refuses_a_caller_that_waits_for_room() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (file, _stall) = (path(&lease, "file"), rig.stall().await);
    for _ in 0..1_024 {
        start_and_cancel(file.metadata());
    }
    let mut waiting = file.metadata();
    start(&mut waiting);
    rig.expunge().await.fence();
    for refused in [waiting, file.metadata()] {
        assert_eq!(kind(soon(refused).await), disk_lease::ErrorKind::Fenced);
    }
    Ok(())
}
