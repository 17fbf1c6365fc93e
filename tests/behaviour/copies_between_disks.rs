//! A copy between disks lets neither hold up the other.

use std::sync::mpsc;

use disk_lease::ErrorKind;
use futures::future::{join_all, try_join_all};

use crate::support::*;

/// More than may run at once from one disk to another.
const MANY: usize = 40;

#[tokio::test]
async fn a_fence_frees_a_disk_from_a_copy_that_waits_for_the_other()
-> TestResult {
    for is_source_hung in [false, true] {
        let rig = Rig::new().await;
        let (hung, healthy) = (rig.lease("test"), rig.lease_other());
        let (from, to) = match is_source_hung {
            true => (&hung, &healthy),
            false => (&healthy, &hung),
        };
        path(from, "source").write(pattern(4 << 20)).await?;
        let stall = rig.stall().await;
        let mut copy = path(from, "source").copy(&path(to, "new"));
        start(&mut copy);

        // A copy that is still awaited outlasts a request, and not a fence.
        let release = rig.sled.expunge(rig.other).await;
        assert!(held_by(&release)[0].contains("copy"));
        release.fence();
        drop(proof(&release).await);
        drop(stall);
        assert_eq!(kind(soon(copy).await), ErrorKind::Fenced);
    }
    Ok(())
}

#[tokio::test]
async fn copies_in_both_directions_do_not_starve_each_other() -> TestResult {
    let rig = Rig::new().await;
    let leases = [rig.lease("test"), rig.lease_other()];
    let bytes = pattern(1 << 20);
    let mut copies = Vec::new();
    for (from, to) in [(&leases[0], &leases[1]), (&leases[1], &leases[0])] {
        path(from, "source").write(&bytes).await?;
        let copy =
            |n: u32| path(from, "source").copy(&path(to, &n.to_string()));
        copies.extend((0..40).map(copy));
    }
    assert_eq!(soon(try_join_all(copies)).await?, [1 << 20; 80]);
    for lease in &leases {
        assert!(path(lease, "39").read().await? == bytes);
    }
    Ok(())
}

#[tokio::test]
async fn a_fence_also_ends_the_copies_that_wait_their_turn() -> TestResult {
    let rig = Rig::new().await;
    let (hung, healthy) = (rig.lease("test"), rig.lease_other());
    let source = path(&healthy, "source");
    source.write("bytes").await?;
    let _stall = rig.stall().await;
    let copy = |n: usize| source.copy(&path(&hung, &n.to_string()));
    let mut running: Vec<_> = (0..MANY).map(copy).collect();
    running.iter_mut().for_each(start);
    let waiting = running.split_off(16);

    let release = rig.sled.expunge(rig.other).await;
    release.fence();
    drop(proof(&release).await);
    for refused in soon(join_all(waiting)).await {
        assert_eq!(kind(refused), ErrorKind::Fenced);
    }
    Ok(())
}

#[tokio::test]
async fn copies_that_are_kept_and_not_polled_stall_nobody() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let source = path(&lease, "source");
    source.write("bytes").await?;
    let copy = |n: usize| source.copy(&path(&other, &n.to_string()));
    let stall = rig.stall().await;
    let mut kept: Vec<_> = (0..MANY).map(copy).collect();
    kept.iter_mut().for_each(start);
    drop(stall);
    assert_eq!(soon(copy(MANY)).await?, 5);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_copy_from_a_hung_disk_delays_only_its_own_path()
-> TestResult {
    let rig = Rig::new().await;
    let (hung, healthy) = (rig.lease("test"), rig.lease_other());
    let (dir, new) = (path(&healthy, "dir"), path(&healthy, "dir/new"));
    dir.create_dir().await?;
    path(&hung, "source").write("bytes").await?;
    let _stall = rig.stall().await;
    start_and_cancel(path(&hung, "source").copy(&new));
    let mut exists = new.try_exists();
    start(&mut exists);
    assert_eq!(soon(dir.read_dir()).await?.len(), 0);
    soon(dir.join("other")?.create_dir_all()).await?;
    soon(dir.sync_dir()).await?;

    // Asking for the hung disk ends the copy's job on the healthy one.
    _ = rig.expunge().await;
    assert!(!soon(exists).await?);
    Ok(())
}

#[tokio::test]
async fn asking_for_a_hung_destination_frees_the_source() -> TestResult {
    let rig = Rig::new().await;
    let (hung, healthy) = (rig.lease("test"), rig.lease_other());
    let source = path(&healthy, "source");
    source.write(pattern(2 << 20)).await?;
    let _stall = rig.stall().await;
    start_and_cancel(source.copy(&path(&hung, "new")));
    let mut removal = source.remove_file();
    start(&mut removal);
    _ = rig.expunge().await;
    Ok(soon(removal).await?)
}

#[test]
fn a_closure_can_copy_while_its_runtime_ends() -> TestResult {
    let runtime = tokio::runtime::Runtime::new()?;
    let rig = runtime.block_on(Rig::new());
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let bytes = pattern(2 << 20);
    path(&other, "source").blocking().write(&bytes)?;
    let (started, has_started) = mpsc::channel();
    let (task, tasks_were_dropped) = mpsc::channel::<()>();
    runtime.spawn(async move {
        let _task = task;
        std::future::pending::<()>().await;
    });
    runtime.spawn_blocking(move || {
        started.send(()).unwrap();
        _ = tasks_were_dropped.recv();
        path(&other, "source").blocking().copy(&path(&lease, "new").blocking())
    });
    has_started.recv()?;

    let (ended, has_ended) = mpsc::channel();
    std::thread::spawn(move || {
        drop(runtime);
        ended.send(())
    });
    has_ended.recv_timeout(PATIENCE)?;
    assert!(std::fs::read(rig.dir.join("new"))? == bytes);
    Ok(())
}
