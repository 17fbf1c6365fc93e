//! An operation waits for the earlier ones whose results it would see.

use std::pin::pin;

use disk_lease::Lease;
use futures::FutureExt;

use crate::support::*;

/// Starts `earlier`, which gets stuck on the file `stuck`, and cancels it.
/// Checks that `later` waits for it while unrelated work goes ahead.
async fn waits_for<T>(
    rig: &Rig,
    lease: &Lease,
    earlier: impl Future,
    later: impl Future<Output = T>,
) -> T {
    let stuck = path(lease, "stuck");
    let stall = rig.stall_files(vec![stuck.create().await.unwrap()]).await;
    start_and_cancel(stuck.write("content"));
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
    let lease = rig.lease("test");
    let [stuck, from, to] = ["stuck", "from", "to"].map(|p| path(&lease, p));
    waits_for(&rig, &lease, stuck.rename(&from), from.copy(&to)).await?;
    assert_eq!(rig.real("to"), "content");
    Ok(())
}

#[tokio::test]
async fn a_read_waits_for_a_copy() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let [stuck, to] = ["stuck", "to"].map(|p| path(&lease, p));
    let read = waits_for(&rig, &lease, stuck.copy(&to), to.read()).await?;
    assert_eq!(read, b"content");
    Ok(())
}

#[tokio::test]
async fn a_directory_is_synced_after_changes_in_it() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let [stuck, dir, to] = ["stuck", "dir", "dir/to"].map(|p| path(&lease, p));
    dir.create_dir().await?;
    waits_for(&rig, &lease, stuck.rename(&to), dir.sync_dir()).await?;
    assert_eq!(rig.real("dir/to"), "content");
    Ok(())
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
