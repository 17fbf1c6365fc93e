//! Cutting off holders that never answer.

use disk_lease::{DiskState, ErrorKind};
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::support::*;

#[tokio::test]
async fn a_fence_frees_a_forgotten_file_and_an_unpolled_stream() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let lease = rig.lease("test");
    let (bundle, log) = (path(&lease, "bundle"), path(&lease, "log"));
    bundle.write(pattern(10_000)).await?;
    let mut stream = ReaderStream::new(bundle.open().await?.into_owned()?);
    stream.next().await.unwrap()?;
    let (mut forgotten, staged) = (log.create().await?, log.stage().await?);
    let stall = rig.stall().await;
    forgotten.write_all(b"accepted").await?;
    std::mem::forget((forgotten, staged));

    let release = rig.expunge().await;
    let is_fenced = || {
        let state = rig.registry().disk_status(rig.id).unwrap().state;
        matches!(state, DiskState::Releasing { fenced: true, .. })
    };
    assert!(!is_fenced());
    release.fence();
    assert!(is_fenced());
    let closing =
        ["test: released, file log, file log", "test: released, file bundle"];
    assert_eq!(rig.holders(), closing);

    drop(stall);
    drop(proof(&release).await);
    assert_eq!(names_in(&rig.dir), ["bundle", "log"]);
    assert_eq!(rig.real("log"), "accepted");
    assert_eq!(kind(stream.next().await.unwrap()), ErrorKind::Fenced);
    Ok(())
}

#[tokio::test]
async fn everything_after_a_fence_is_refused() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let path = path(&lease, "file");
    let (mut file, staged) = (path.create().await?, path.stage().await?);
    let (mut at_end, to_own) = (path.open().await?, path.open().await?);
    let (mut blocking, to_hand) = (path.blocking().open()?, path.open().await?);
    assert_eq!(at_end.read(&mut [0]).await?, 0);
    let release = rig.expunge().await;
    release.fence();
    drop(proof(&release).await);

    for refused in [
        error(lease.disk().dataset(DEBUG)),
        error(lease.lend("other")),
        error(lease.disk().command("true").output().await),
        error(path.prepare_claim("key")),
        error(path.write("x").await),
        error(path.blocking().write("x")),
        error(path.spawn_blocking(|_| ()).await),
        error(at_end.read(&mut [0]).await),
        error(std::io::Read::read(&mut blocking, &mut [0])),
        error(to_own.into_owned()),
        error(to_hand.spawn_blocking(|_| ()).await),
        error(file.write(b"x").await),
        error(file.rewind().await),
        error(file.flush().await),
        error(file.shutdown().await),
        error(file.sync_all().await),
        error(file.metadata().await),
        error(file.close().await),
        error(staged.commit().await),
    ] {
        assert_eq!(refused.kind(), ErrorKind::Fenced, "{refused}");
    }
    assert_eq!(names_in(&rig.dir), ["file"]);
    assert_eq!(rig.real("file"), "");
    other.lend("unaffected")?.release();
    Ok(())
}

#[tokio::test]
async fn a_fence_does_not_override_a_claim() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("zones");
    let claim = path(&lease, "zone").prepare_claim("zone")?.begin();
    claim.path().await?;
    let release = rig.expunge().await;
    release.fence();
    assert_eq!(held_by(&release), ["zones: claim zone"]);
    assert_eq!(claim.path().await?, rig.dir.join("zone"));
    assert_eq!(kind(claim.lend("bundler")), ErrorKind::Fenced);
    let another =
        rig.registry().consumer("zones").prepare_claim("b", &claim.location());
    assert_eq!(kind(another), ErrorKind::Fenced);
    claim.retract();
    assert!(is_relinquished(&release));
    Ok(())
}

#[tokio::test]
async fn a_fence_does_not_end_the_hold_on_a_raw_device() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("dumps");
    let device = path(&lease, "").prepare_claim("raw")?;
    let release = rig.expunge().await;
    release.fence();
    assert_eq!(held_by(&release), ["dumps: claim raw"]);
    drop(device);
    assert!(is_relinquished(&release));
    Ok(())
}

#[tokio::test]
async fn a_create_that_a_fence_refuses_truncates_nothing() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "file").write("kept").await?;
    let (mut create, stall) =
        (path(&lease, "file").create(), rig.stall().await);
    start_and_cancel(&mut create);
    rig.expunge().await.fence();
    drop(stall);
    assert_eq!(kind(create.await), ErrorKind::Fenced);
    assert_eq!(rig.real("file"), "kept");
    Ok(())
}

#[tokio::test]
async fn accepted_operations_finish_and_long_ones_stop() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    std::fs::create_dir_all(rig.dir.join("tree/below"))?;
    let (tree, stall) = (path(&lease, "tree"), rig.stall().await);
    let mut write = path(&lease, "file").write("accepted");
    let (mut open, mut walk) = (path(&lease, "file").open(), tree.walk());
    let mut remove = tree.remove_dir_all();
    start(&mut write);
    start(&mut open);
    start(&mut walk);
    start(&mut remove);
    let release = rig.expunge().await;
    release.fence();
    let in_flight =
        "test: released, write file, open file, list tree, remove tree";
    assert_eq!(rig.holders(), [in_flight]);

    drop(stall);
    drop(proof(&release).await);
    assert_eq!(rig.real("file"), "accepted");
    write.await?;
    let stopped = [kind(open.await), kind(walk.await), kind(remove.await)];
    assert_eq!(stopped, [ErrorKind::Fenced; 3]);
    assert!(rig.dir.join("tree/below").exists());
    Ok(())
}

#[tokio::test]
async fn a_parked_closure_is_cut_off() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (unpark, parked) = std::sync::mpsc::channel();
    let file = path(&lease, "file").create().await?;
    let task = file.spawn_blocking(move |mut file| {
        parked.recv().unwrap();
        std::io::Write::write(&mut file, b"late")
    });
    let release = rig.expunge().await;
    release.fence();
    drop(proof(&release).await);
    unpark.send(())?;
    assert_eq!(kind(task.await?), ErrorKind::Fenced);
    assert_eq!(rig.real("file"), "");
    Ok(())
}

#[tokio::test]
async fn a_fenced_handle_stays_cut_when_a_pulled_disk_returns() -> TestResult {
    let rig = Rig::new().await;
    let old = rig.lease("old");
    _ = path(&old, "zone").prepare_claim("zone")?.begin();
    let file = path(&old, "old").create().await?;
    rig.registry().lose(rig.id)?.fence();
    rig.registry().flush().await;
    rig.registry().adopt(rig.sled.spec(rig.id))?;

    let new = rig.lease("new");
    let _open = path(&new, "new").create().await?;
    assert!(old.is_release_requested());
    assert_eq!(kind(old.disk().dataset(DEBUG)), ErrorKind::Fenced);
    assert_eq!(kind(file.into_owned()), ErrorKind::Fenced);
    old.release();
    assert_eq!(rig.holders(), ["old: claim zone", "new: lease, file new"]);
    Ok(())
}

#[tokio::test]
async fn a_file_that_a_fence_is_closing_cannot_be_lent() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let file = path(&lease, "file").create().await?;
    let _stall = rig.stall().await;
    rig.expunge().await.fence();
    assert_eq!(kind(file.into_owned()), ErrorKind::Fenced);
    assert_eq!(rig.holders(), ["test: released, file file"]);
    Ok(())
}
