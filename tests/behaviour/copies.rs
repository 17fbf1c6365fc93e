//! A copy runs on if it is cancelled, and delays no unrelated work.

use std::fs;
use std::process::Command;

use disk_lease::Lease;
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn a_cancelled_copy_completes_as_tokios_does() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let bytes = pattern(40 << 20);
    let (real_source, control) =
        (rig.dir.join("source"), rig.dir.join("control"));
    fs::write(&real_source, &bytes)?;
    start_and_cancel(tokio::fs::copy(&real_source, &control));
    until(|| control.metadata().is_ok_and(|m| m.len() == 40 << 20)).await;

    for (holder, id) in [(&lease, rig.id), (&other, rig.other)] {
        let (new, published) = (path(holder, "new"), path(holder, "published"));
        new.write("a good file").await?;
        start_and_cancel(path(&lease, "source").copy(&new));
        new.rename(&published).await?;
        let real = rig.sled.dataset_dir(id, DEBUG).join("published");
        assert!(fs::read(real)? == bytes);
    }
    assert!(rig.log.find("an abandoned operation failed").is_empty());
    Ok(())
}

#[test]
fn the_end_of_a_runtime_waits_for_a_cancelled_copy() -> TestResult {
    let runtime = tokio::runtime::Runtime::new()?;
    let rig = runtime.block_on(Rig::new());
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let bytes = pattern(10 << 20);
    path(&other, "source").blocking().write(&bytes)?;
    runtime.block_on(async {
        start_and_cancel(path(&other, "source").copy(&path(&lease, "copy")));
    });
    drop((lease, other, runtime));
    assert!(fs::read(rig.dir.join("copy"))? == bytes);
    Ok(())
}

/// Cancels a copy that has begun and is far too long to finish, after its
/// source's disk has been asked for.
async fn cut_short(rig: &Rig, from: &Lease, to: &Lease) -> TestResult {
    let source = path(from, "source");
    source.create().await?.set_len(64 << 30).await?;
    let real = rig.sled.dataset_dir(to.disk_id(), DEBUG).join("new");
    _ = rig.sled.expunge(from.disk_id()).await;
    tokio::select! {
        copied = source.copy(&path(to, "new")) => panic!("{copied:?}"),
        () = until(|| real.metadata().is_ok_and(|m| m.len() > 0)) => Ok(()),
    }
}

#[tokio::test]
async fn a_copy_that_is_cut_short_is_logged_and_not_published() -> TestResult {
    for is_on_one_disk in [false, true] {
        let rig = Rig::new().await;
        let (lease, other) = (rig.lease("test"), rig.lease_other());
        let from = if is_on_one_disk { &lease } else { &other };
        cut_short(&rig, from, &lease).await?;

        let (new, published) = (path(&lease, "new"), path(&lease, "published"));
        let refused = error(soon(new.rename(&published)).await);
        assert!(refused.to_string().contains("cannot copy to"), "{refused}");
        assert!(!rig.dir.join("published").exists());
        assert_eq!(rig.log.find("an abandoned operation failed").len(), 1);
        new.rename(&published).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_log_that_is_being_copied_delays_no_write() -> TestResult {
    let rig = Rig::new().await;
    let (hung, lease) = (rig.lease("test"), rig.lease_other());
    let real = rig.sled.dataset_dir(rig.other, DEBUG);
    let log = path(&lease, "log");
    log.write(pattern(1 << 20)).await?;

    // Tokio's copy cannot finish until its destination, a FIFO, is read.
    let fifo = real.join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status()?.success());
    start_and_cancel(tokio::fs::copy(real.join("log"), &fifo));
    let mut options = tokio::fs::File::options();
    let mut control = options.append(true).open(real.join("log")).await?;
    control.write_all(b"control").await?;
    soon(control.flush()).await?;
    drop(control);
    soon(tokio::fs::write(real.join("other"), "")).await?;
    fs::read(fifo)?;

    let _stall = rig.stall().await;
    let mut awaited = log.copy(&path(&hung, "awaited"));
    start(&mut awaited);
    start_and_cancel(log.copy(&path(&hung, "cancelled")));
    soon(log.append()).await?.write_all(b"ours").await?;
    soon(path(&lease, "other").write("")).await?;
    assert!(fs::read(real.join("log"))?.ends_with(b"ours"));
    Ok(())
}

#[tokio::test]
async fn a_cancelled_copy_between_disks_logs_its_failure() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let (from, to) = (path(&lease, "from"), path(&other, "missing/to"));
    from.write("bytes").await?;
    let logged = || rig.log.find("an abandoned operation failed").len();
    from.copy(&to).await.unwrap_err();
    assert_eq!(logged(), 0);

    let stall = rig.stall().await;
    start_and_cancel(from.copy(&to));
    drop(stall);
    rig.registry().flush().await;
    assert_eq!(logged(), 1);
    Ok(())
}

#[tokio::test]
async fn a_copy_is_whole_at_each_edge_of_a_piece() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let edges = [1, 16 << 10, 192 << 10, 384 << 10, 960 << 10];
    for len in edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]) {
        let (source, bytes) = (path(&lease, "source"), pattern(len));
        source.write(&bytes).await?;
        for to in [path(&lease, "new"), path(&other, "new")] {
            assert_eq!(source.copy(&to).await?, len as u64);
            assert!(to.read().await? == bytes, "{len}");
            to.write("stale").await?;
            assert_eq!(source.blocking().copy(&to.blocking())?, len as u64);
            assert!(to.read().await? == bytes, "{len}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_copy_that_never_began_does_not_publish_old_bytes() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let [source, missing, new, published] =
        ["source", "missing", "new", "published"].map(|p| path(&lease, p));
    source.write("fresh").await?;
    new.write("stale").await?;
    // The first has nothing to copy, and the second is cut short.
    for (from, is_asked_for) in [(&missing, false), (&source, true)] {
        let stall = rig.stall().await;
        start_and_cancel(from.copy(&new));
        if is_asked_for {
            _ = rig.expunge().await;
        }
        drop(stall);
        let refused = error(new.rename(&published).await).to_string();
        assert!(refused.contains("cannot copy"), "{refused}");
    }
    // A caller that was told of the failure is not told again.
    missing.copy(&new).await.unwrap_err();
    new.rename(&published).await?;
    assert_eq!(rig.real("published"), "stale");
    Ok(())
}
