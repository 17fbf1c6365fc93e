//! One slow disk, closure or future delays nothing else.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use disk_lease::ErrorKind;
use futures::future::try_join_all;
use futures::{FutureExt, poll};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::coop::unconstrained;

use crate::support::*;

async fn assert_io_works(lease: &disk_lease::Lease) {
    let file = path(lease, "works");
    soon(file.write("works")).await.unwrap();
    assert_eq!(soon(file.read()).await.unwrap(), b"works");
}

#[tokio::test]
async fn a_stalled_disk_delays_only_its_own_users() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let (stuck, healthy) = (path(&lease, "stuck"), path(&other, "healthy"));
    stuck.write("stuck").await?;
    healthy.write("healthy").await?;
    let open = stuck.append().await?;
    let stall = rig.stall().await;

    for _ in 0..900 {
        start_and_cancel(stuck.write("stuck"));
    }
    let copies = (0..50).flat_map(|_| {
        [healthy.copy(&path(&lease, "in")), stuck.copy(&healthy)]
    });
    let mut copies: Vec<_> = copies.collect();
    for _ in 0..2 {
        for copy in &mut copies {
            assert!(poll!(copy).is_pending());
        }
        assert_io_works(&other).await;
    }
    drop(open);
    let release = rig.expunge().await;
    assert_eq!(rig.holders()[0].matches("write stuck").count(), 900);

    drop((copies, stall));
    lease.release();
    drop(proof(&release).await);
    Ok(())
}

/// How many pieces of 1 KiB `file` accepts before it has to wait.
fn accepted_pieces(file: &mut (impl AsyncWrite + Unpin)) -> usize {
    let mut accepts =
        || unconstrained(file.write_all(&[7; 1024])).now_or_never();
    std::iter::from_fn(|| accepts().map(Result::unwrap)).count()
}

#[tokio::test]
async fn a_stalled_disk_accepts_only_so_many_bytes() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut plain = path(&lease, "plain").create().await?;
    let mut staged = path(&lease, "staged").stage().await?;
    let stall = rig.stall().await;
    assert_eq!(accepted_pieces(&mut plain), 1);
    assert_eq!(accepted_pieces(&mut staged), 512);
    drop(stall);
    plain.close().await?;
    staged.commit().await?;
    assert_eq!(std::fs::read(rig.dir.join("plain"))?, [7; 1024]);
    assert!(std::fs::read(rig.dir.join("staged"))? == vec![7; 512 * 1024]);
    Ok(())
}

#[tokio::test]
async fn parked_closures_delay_nothing_up_to_their_limit() -> TestResult {
    const LIMIT: usize = 128;
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let started = Arc::new(AtomicUsize::new(0));
    let park = || {
        let ((unpark, parked), started) =
            (mpsc::channel::<()>(), started.clone());
        let task = lease.disk().spawn_blocking(move |_| {
            started.fetch_add(1, Ordering::SeqCst);
            _ = parked.recv();
        });
        (unpark, task)
    };
    let mut parked: Vec<_> = (1..LIMIT).map(|_| park()).collect();
    // Each frees its place before its caller hears the result.
    for _ in 0..20 {
        assert_eq!(soon(lease.disk().spawn_blocking(|_| 7)).await?, 7);
    }
    parked.push(park());
    until(|| started.load(Ordering::SeqCst) == LIMIT).await;

    let refused = error(park().1.now_or_never().expect("a refusal at once"));
    assert_eq!(refused.kind(), ErrorKind::TooManyClosures);
    assert!(refused.to_string().contains("128"), "{refused}");
    let lent = soon(path(&lease, "").with_real_path(|_| ())).await;
    assert_eq!(kind(lent), ErrorKind::TooManyClosures);
    assert_io_works(&lease).await;
    assert_eq!(soon(other.disk().spawn_blocking(|_| 7)).await?, 7);

    let tasks: Vec<_> =
        parked.into_iter().map(|(_unpark, task)| task).collect();
    soon(try_join_all(tasks)).await?;
    assert_eq!(started.load(Ordering::SeqCst), LIMIT);
    assert_eq!(rig.holders(), ["test: lease"]);
    Ok(())
}

#[test]
fn a_saturated_tokio_blocking_pool_stops_no_io() -> TestResult {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().max_blocking_threads(1).build()?.block_on(async {
        let (_unpark, parked) = mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || parked.recv());
        let control = tokio::task::spawn_blocking(|| ());

        let rig = Rig::with(|_| {}).await;
        let lease = rig.lease("test");
        assert_io_works(&lease).await;
        soon(lease.disk().command("true").output()).await?;
        lease.release();
        drop(proof(&rig.expunge().await).await);
        assert!(!control.is_finished());
        Ok(())
    })
}

#[tokio::test]
async fn a_future_that_is_kept_and_not_polled_stalls_nobody() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (file, large) = (path(&lease, "works"), path(&lease, "large"));
    large.write(pattern(1 << 20)).await?;
    let mut kept = Vec::new();
    for _ in 0..40 {
        kept.push(file.write("kept").map(drop).boxed());
        kept.push(file.create().map(drop).boxed());
        kept.push(large.copy(&file).map(drop).boxed());
    }
    kept.retain_mut(|future| future.now_or_never().is_none());
    // Each of them has run to its end, with no further poll.
    soon(rig.registry().flush()).await;
    assert_io_works(&lease).await;
    Ok(())
}

#[tokio::test]
async fn a_stream_that_is_always_ready_still_yields() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "file").write(pattern(10_000)).await?;
    let mut file = path(&lease, "file").open().await?;
    file.read_u8().await?;
    let neighbour = tokio::spawn(async {});
    for _ in 0..5_000 {
        file.read_u8().await?;
    }
    assert!(neighbour.is_finished());
    Ok(())
}

#[tokio::test]
async fn cancelled_flushes_do_not_let_a_staged_file_grow() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut staged = path(&lease, "file").stage().await?;
    let _stall = rig.stall().await;
    assert_eq!(accepted_pieces(&mut staged), 512);
    start_and_cancel(staged.flush());
    assert_eq!(accepted_pieces(&mut staged), 0);
    Ok(())
}
