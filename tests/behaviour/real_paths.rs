//! A real path, lent to a closure or a command, has a holder behind it.

use std::fs;
use std::sync::mpsc;

use camino::Utf8Path;
use disk_lease::{ErrorKind, Holder, LeasedPath, Op, Withdrawal};
use futures::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;

use crate::support::*;

fn withdraw_nested(rig: &Rig) -> Withdrawal {
    let nested = DEBUG.child("bundle").unwrap();
    rig.registry().withdraw_dataset(rig.id, nested).unwrap()
}

async fn rig_with_nested() -> Rig {
    let rig = Rig::new().await;
    rig.sled.create_dataset(rig.id, DEBUG.child("bundle").unwrap());
    rig
}

/// Starts an async closure, which ends when the sender is dropped.
async fn park_in_real_path<'l>(
    path: &LeasedPath<'l>,
) -> (Op<'l, ()>, oneshot::Sender<()>) {
    let (started, has_started) = oneshot::channel();
    let (end, ended) = oneshot::channel();
    let mut lent = path.with_real_path_async(async |_| {
        started.send(()).unwrap();
        _ = ended.await;
    });
    tokio::select! {
        ended = &mut lent => panic!("{ended:?}"),
        _ = has_started => (lent, end),
    }
}

#[track_caller]
fn assert_real_path_is_held(holders: &[Holder]) {
    let [Holder::RealPath { consumer, call_site, .. }] = holders else {
        panic!("{holders:?}");
    };
    assert_eq!(consumer, "test");
    assert!(call_site.to_string().contains("real_paths.rs"), "{call_site}");
}

#[tokio::test]
async fn a_closure_sees_accepted_bytes_and_its_own_are_seen() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (dir, file) = (path(&lease, ""), path(&lease, "file"));
    let mut open = file.append().await?;
    let len = |dir: &Utf8Path| fs::read(dir.join("file")).unwrap().len();
    for round in 0..20 {
        open.write_all(&[0; 100_000]).await?;
        assert_eq!(dir.with_real_path(len).await?, (3 * round + 1) * 100_000);
        open.write_all(&[0; 100_000]).await?;
        let found = dir.with_real_path_async(async move |dir| len(dir)).await?;
        assert_eq!(found, (3 * round + 2) * 100_000);
        open.write_all(&[0; 100_000]).await?;
        let found = dir.blocking().with_real_path(len)?;
        assert_eq!(found, (3 * round + 3) * 100_000);
    }
    file.with_real_path(|file| fs::write(file, "theirs")).await??;
    assert_eq!(file.read().await?, b"theirs");
    assert_eq!(rig.holders(), ["test: lease, file file"]);
    Ok(())
}

#[tokio::test]
async fn a_blocking_closure_holds_on_after_it_is_cancelled() -> TestResult {
    let rig = rig_with_nested().await;
    let lease = rig.lease("test");
    let ((started, has_started), (unpark, parked)) =
        (oneshot::channel(), mpsc::channel());
    let dir = path(&lease, "");
    let lent = dir.with_real_path(move |dir| {
        started.send(()).unwrap();
        parked.recv().unwrap();
        fs::write(dir.join("bundle/file"), "late")
    });
    tokio::select! {
        ended = lent => panic!("{ended:?}"),
        _ = has_started => {}
    }
    lease.release();

    let withdrawal = withdraw_nested(&rig);
    withdrawal.fence();
    assert!(withdrawal.withdrawn().now_or_never().is_none());
    assert_real_path_is_held(&withdrawal.blockers().holders);
    let release = rig.expunge().await;
    release.fence();
    assert!(!is_relinquished(&release));
    assert_real_path_is_held(&release.blockers().holders);

    unpark.send(())?;
    drop(proof(&release).await);
    assert_eq!(rig.real("bundle/file"), "late");
    Ok(())
}

#[tokio::test]
async fn an_async_closure_holds_through_a_fence_until_it_ends() -> TestResult {
    let rig = rig_with_nested().await;
    let lease = rig.lease("test");
    let (lent, end) = park_in_real_path(&path(&lease, "")).await;

    let withdrawal = withdraw_nested(&rig);
    withdrawal.fence();
    assert!(withdrawal.withdrawn().now_or_never().is_none());
    assert_real_path_is_held(&withdrawal.blockers().holders);
    let release = rig.expunge().await;
    release.fence();
    assert!(!is_relinquished(&release));
    assert_real_path_is_held(&release.blockers().holders);

    drop(end);
    lent.await?;
    assert!(withdrawal.blockers().holders.is_empty());
    assert!(is_relinquished(&release));
    Ok(())
}

/// Unported async code hands its path to `tokio::fs`, which carries on when
/// its future is dropped.
#[tokio::test]
async fn an_async_closure_holds_on_after_it_is_cancelled() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let ((started, has_started), (unpark, parked)) =
        (oneshot::channel(), mpsc::channel());
    let file = path(&lease, "file");
    let lent = file.with_real_path_async(async move |file| {
        let file = file.to_owned();
        let write = move || {
            started.send(()).unwrap();
            parked.recv().unwrap();
            fs::write(file, "late")
        };
        tokio::task::spawn_blocking(write).await
    });
    tokio::select! {
        ended = lent => panic!("{ended:?}"),
        _ = has_started => {}
    }
    lease.release();

    let release = rig.expunge().await;
    tokio::task::yield_now().await;
    assert!(!is_relinquished(&release));
    assert_real_path_is_held(&release.blockers().holders);
    unpark.send(())?;
    drop(proof(&release).await);
    assert_eq!(rig.real("file"), "late");
    Ok(())
}

#[tokio::test]
async fn a_closure_that_panics_lets_go() {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let lent = tokio::spawn(async move {
        let panic = |_: &Utf8Path| std::panic::resume_unwind(Box::new(7_u8));
        path(&lease, "").with_real_path::<()>(panic).await
    });
    let panic = lent.await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&7_u8));
    assert!(is_relinquished(&rig.expunge().await));
}

#[tokio::test]
async fn a_command_covers_the_datasets_below_its_paths() -> TestResult {
    for way in 0..3 {
        let rig = rig_with_nested().await;
        let lease = rig.lease("test");
        let (input, feed) = std::io::pipe()?;
        let shell = lease.disk().command("sh").args(["-c", "cat"]).stdin(input);
        let shell = match way {
            0 => shell.leased_arg(&path(&lease, "")),
            1 => shell.current_dir(&path(&lease, "")),
            _ => shell.dataset_arg(&lease.disk().dataset(DEBUG)?),
        };
        let _child = shell.spawn().await?;

        let withdrawal = withdraw_nested(&rig);
        assert!(withdrawal.withdrawn().now_or_never().is_none());
        assert_eq!(
            describe(&withdrawal.blockers().holders),
            ["test: command sh"]
        );
        drop(
            soon(rig.registry().withdraw_dataset(rig.id, ZONE)?.withdrawn())
                .await?,
        );
        drop(feed);
        drop(soon(withdrawal.withdrawn()).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_real_path_covers_another_pools_dataset_below_it() -> TestResult {
    let rig = Rig::new().await;
    let delegated = format!("{}/crypt/db", rig.sled.spec(rig.other).pool());
    rig.sled.pools().create_at(&delegated, &rig.dir.join("root/data"))?;
    let lease = rig.lease("test");
    let root = path(&lease, "root");
    let (lent, end) = park_in_real_path(&root).await;

    let release = rig.sled.expunge(rig.other).await;
    assert!(!is_relinquished(&release));
    assert_real_path_is_held(&release.blockers().holders);
    drop(end);
    lent.await?;
    assert!(is_relinquished(&release));

    let command = |path| lease.disk().command("true").leased_arg(path).output();
    assert!(error(command(&root).await).is_unavailable());
    let beside = path(&lease, "beside");
    assert!(command(&beside).await?.status.success());
    Ok(())
}

#[tokio::test]
async fn no_real_path_is_lent_over_a_withdrawn_dataset() -> TestResult {
    let rig = rig_with_nested().await;
    let lease = rig.lease("test");
    let _proof = withdraw_nested(&rig).withdrawn().await?;
    let (dir, command) = (path(&lease, ""), lease.disk().command("true"));
    let never = |_: &Utf8Path| panic!("the closure ran");
    for refused in [
        kind(command.leased_arg(&dir).output().await),
        kind(dir.with_real_path::<()>(never).await),
        kind(dir.blocking().with_real_path::<()>(never)),
        kind::<()>(
            dir.with_real_path_async(async |_| panic!("the closure ran")).await,
        ),
    ] {
        assert_eq!(refused, ErrorKind::Withdrawn);
    }
    path(&lease, "beside").with_real_path(|_| ()).await?;
    assert_eq!(rig.holders(), ["test: lease"]);
    Ok(())
}

#[tokio::test]
async fn no_real_path_leads_through_a_link_or_beneath_a_mount() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    std::os::unix::fs::symlink("../zone", rig.dir.join("link"))?;
    let unmounted = lease.disk().dataset(DEBUG)?.nested("new")?.root();
    for (path, expected) in [
        (path(&lease, "link/file"), ErrorKind::Symlink),
        (unmounted, ErrorKind::NotMounted),
    ] {
        assert_eq!(kind(path.with_real_path(|_| ()).await), expected);
        assert_eq!(
            kind(path.with_real_path_async(async |_| ()).await),
            expected
        );
    }
    assert_eq!(rig.holders(), ["test: lease"]);
    Ok(())
}

#[tokio::test]
async fn several_real_paths_hold_their_disks_past_cancellation() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let paths = [path(&other, "from"), path(&lease, "to")];
    paths[0].write("archived").await?;
    let (started, has_started) = tokio::sync::oneshot::channel();
    let (resume, paused) = tokio::sync::oneshot::channel();
    let copy = disk_lease::LeasedPath::with_real_paths_async(
        &paths,
        async move |real| {
            started.send(()).unwrap();
            paused.await.unwrap();
            tokio::fs::copy(&real[0], &real[1]).await.unwrap();
        },
    );
    tokio::select! {
        ended = copy => panic!("{ended:?}"),
        started = has_started => started?,
    }
    drop(paths);
    drop((lease, other));

    let releases = [rig.expunge().await, rig.sled.expunge(rig.other).await];
    assert!(releases.iter().all(|release| held_by(release).len() == 1));
    resume.send(()).unwrap();
    for release in &releases {
        drop(proof(release).await);
    }
    assert_eq!(rig.real("to"), "archived");
    Ok(())
}

#[test]
fn an_async_closure_that_its_runtime_drops_still_holds_the_disk() -> TestResult
{
    let runtime = tokio::runtime::Runtime::new()?;
    let rig = runtime.block_on(Rig::new());
    let lease = rig.lease("test");
    let (started, has_started) = tokio::sync::oneshot::channel();
    let lent = path(&lease, "file").with_real_path_async(async |_| {
        started.send(()).unwrap();
        std::future::pending::<()>().await;
    });
    runtime.block_on(futures::future::select(lent, has_started));
    drop((lease, runtime));
    assert_eq!(rig.holders().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_real_path_covers_a_dataset_of_another_name_below_it() -> TestResult {
    let rig = Rig::new().await;
    let data = rig.sled.location(rig.id, "data".parse()?);
    rig.sled.pools().create_at(&data.zfs_name(), &rig.dir.join("root/data"))?;
    let lease = rig.lease("test");
    // A disk that is leaving, and still held, takes the hold too.
    let _release = rig.expunge().await;
    let (lent, end) = park_in_real_path(&path(&lease, "root")).await;
    let withdrawal =
        rig.registry().withdraw_dataset(rig.id, data.dataset().clone())?;
    assert_real_path_is_held(&withdrawal.blockers().holders);
    drop(end);
    lent.await?;
    drop(soon(withdrawal.withdrawn()).await?);
    Ok(())
}

#[tokio::test]
async fn a_real_path_that_can_hold_no_dataset_covers_none() -> TestResult {
    let rig = rig_with_nested().await;
    let lease = rig.lease("test");
    let debug = lease.disk().dataset(DEBUG)?;
    rig.sled.pools().snapshot(&debug.snapshot("s")?.location().zfs_name())?;
    let _proof = withdraw_nested(&rig).withdrawn().await?;
    for place in [debug.snapshot("s")?, debug.join("no dataset's name")?] {
        place.with_real_path(|_| ()).await?;
    }
    Ok(())
}
