//! A runtime's end and its paused clock wait for us, as for `tokio::fs`.

use std::fs;
use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use disk_lease::ReleaseError;
use futures::executor::block_on;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

fn runtimes() -> impl Iterator<Item = Runtime> {
    let builders = [Builder::new_current_thread, Builder::new_multi_thread];
    let builders = builders.into_iter().cycle();
    builders.map(|new| new().worker_threads(2).enable_all().build().unwrap())
}

/// What becomes of a file that was never flushed.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Dropped,
    /// The runtime drops it, as it shuts down.
    LeftInATask,
    OutlivesTheRuntime,
}

/// Gives what is in the file `name` just after `runtime` has ended.
fn write_and_end(
    (rig, name): (&Rig, &str),
    runtime: Runtime,
    mut file: impl AsyncWrite + Unpin + Send + 'static,
    fate: Fate,
) -> Vec<u8> {
    for piece in pattern(1_000_000).chunks(250_000) {
        runtime.block_on(file.write_all(piece)).unwrap();
    }
    match fate {
        Fate::Dropped => runtime.block_on(async { drop(file) }),
        Fate::LeftInATask => drop(runtime.spawn(async {
            let _file = file;
            pending::<()>().await;
        })),
        Fate::OutlivesTheRuntime => {}
    }
    drop(runtime);
    fs::read(rig.dir.join(name)).unwrap()
}

#[test]
fn the_end_of_a_runtime_waits_for_accepted_bytes() -> TestResult {
    let rig = block_on(Rig::new());
    let (lease, bytes) = (rig.lease("test"), pattern(1_000_000));
    for fate in [Fate::Dropped, Fate::LeftInATask, Fate::OutlivesTheRuntime] {
        for runtime in runtimes().take(2) {
            let file = fs::File::create(rig.dir.join("control"))?;
            let file = tokio::fs::File::from_std(file);
            let found = write_and_end((&rig, "control"), runtime, file, fate);
            assert!(found == bytes, "{fate:?}");
        }
        for runtime in runtimes().take(20) {
            let file = runtime.block_on(path(&lease, "ours").create())?;
            let file = file.into_owned()?;
            let found = write_and_end((&rig, "ours"), runtime, file, fate);
            assert!(found == bytes, "{fate:?}: {} bytes", found.len());
        }
    }
    Ok(())
}

#[test]
fn the_end_of_a_runtime_waits_for_cancelled_work() -> TestResult {
    let rig = block_on(Rig::new());
    let lease = rig.lease("test");
    for (round, runtime) in runtimes().take(20).enumerate() {
        let bytes = pattern(1_000_000 + round);
        runtime.block_on(async {
            drop(path(&lease, "discarded").stage().await?);
            start_and_cancel(path(&lease, "new").write(&bytes));
            start_and_cancel(path(&lease, "new").rename(&path(&lease, "file")));
            anyhow::Ok(())
        })?;
        drop(runtime);
        assert_eq!(names_in(&rig.dir), ["file"]);
        assert!(fs::read(rig.dir.join("file"))? == bytes);
    }
    Ok(())
}

#[test]
fn the_end_of_a_runtime_waits_for_a_slow_disk() -> TestResult {
    let rig = block_on(Rig::new());
    let lease = rig.lease("test");
    for runtime in runtimes().take(2) {
        let mut file = block_on(path(&lease, "file").create())?;
        let stall = block_on(rig.stall());
        runtime.block_on(file.write_all(b"accepted"))?;
        assert_eq!(rig.real("file"), "");
        stall.end_soon();
        drop(runtime);
        assert_eq!(rig.real("file"), "accepted");
    }
    Ok(())
}

#[test]
fn the_end_of_a_runtime_waits_for_closures_once_its_tasks_are_dropped() {
    let rig = block_on(Rig::new());
    let lease = rig.lease("test");
    for (round, runtime) in runtimes().take(12).enumerate() {
        let (client, has_left) = mpsc::channel::<()>();
        let (started, has_started) = mpsc::channel();
        let file = rig.dir.join(round.to_string());
        let work = move || {
            started.send(()).unwrap();
            has_left.recv().unwrap_err();
            std::thread::sleep(Duration::from_millis(20));
            fs::write(file, "finished").unwrap();
        };
        runtime.block_on(async {
            // An idle thread of tokio's discards what is queued as it ends.
            tokio::task::spawn_blocking(|| ()).await.unwrap();
            match round {
                // The controls.
                0 | 1 => drop(tokio::task::spawn_blocking(work)),
                _ => drop(path(&lease, "").spawn_blocking(|_| work())),
            }
            tokio::spawn(async move {
                let _client = client;
                pending::<()>().await;
            });
        });
        has_started.recv().unwrap();
        drop(runtime);
        assert_eq!(rig.real(&round.to_string()), "finished");
    }
}

#[test]
fn a_runtime_with_a_deadline_waits_for_a_brief_closure() {
    let rig = block_on(Rig::new());
    let lease = rig.lease("test");
    for (round, runtime) in runtimes().take(2).enumerate() {
        let (context, (started, has_started)) =
            (runtime.enter(), mpsc::channel());
        drop(path(&lease, &round.to_string()).spawn_blocking(move |file| {
            started.send(()).unwrap();
            std::thread::sleep(Duration::from_millis(20));
            file.write("finished")
        }));
        drop(context);
        has_started.recv().unwrap();
        runtime.shutdown_timeout(HOUR);
        assert_eq!(rig.real(&round.to_string()), "finished");
    }
}

#[test]
fn a_runtime_that_is_told_not_to_wait_leaves_a_parked_closure() {
    let rig = block_on(Rig::new());
    let lease = rig.lease("test");
    for runtime in runtimes().take(2) {
        let (wake, parked) = mpsc::channel();
        let context = runtime.enter();
        let (started, has_started) = mpsc::channel();
        let task = path(&lease, "").spawn_blocking(move |_| {
            started.send(()).unwrap();
            parked.recv()
        });
        drop(context);
        has_started.recv().unwrap();
        runtime.shutdown_background();
        wake.send(7).unwrap();
        assert_eq!(block_on(task).unwrap(), Ok(7));
    }
}

#[test]
fn a_runtime_that_is_told_not_to_wait_leaves_a_hung_disk() -> TestResult {
    let rig = block_on(Rig::new());
    let lease = rig.lease("test");
    let open = || block_on(path(&lease, "file").append())?.into_owned();
    // Were each of these to wait its second, the test would outlast its patience.
    let files = [(); 2].map(|()| (0..100).map(|_| open().unwrap()).collect());
    let (stall, start) = (block_on(rig.stall()), std::time::Instant::now());
    for (runtime, files) in runtimes().zip::<[Vec<_>; 2]>(files) {
        for mut file in files {
            runtime.block_on(file.write_all(b"x"))?;
            runtime.spawn(async {
                let _file = file;
                pending::<()>().await;
            });
        }
        runtime.shutdown_background();
    }
    assert!(start.elapsed() < PATIENCE);
    assert_eq!(rig.real("file"), "");
    drop(stall);
    block_on(rig.registry().flush());
    assert_eq!(rig.real("file"), "x".repeat(200));
    Ok(())
}

/// `src/threads/exit.rs` relies on this, and tokio does not document it. If this
/// fails on a new tokio, a shutdown with a time limit would wait for a hung disk,
/// or a plain drop would stop waiting for a slow one.
#[test]
fn tokio_shows_a_hurried_shutdown_as_we_assume() {
    /// Reports whether a blocking task is refused at once, as it is dropped.
    struct Probe(tokio::runtime::Handle, mpsc::Sender<bool>);

    impl Drop for Probe {
        fn drop(&mut self) {
            let task = tokio::task::unconstrained(self.0.spawn_blocking(|| ()));
            let outcome = futures::FutureExt::now_or_never(task);
            self.1.send(matches!(outcome, Some(Err(_)))).unwrap();
        }
    }

    let endings: [(fn(Runtime), bool); 3] = [
        (drop, false),
        (Runtime::shutdown_background, true),
        (|runtime| runtime.shutdown_timeout(HOUR), true),
    ];
    for (end, is_hurried) in endings {
        let runtime = Builder::new_current_thread().build().unwrap();
        let (sender, was_refused) = mpsc::channel();
        let probe = Probe(runtime.handle().clone(), sender);
        runtime.spawn(async {
            let _probe = probe;
            pending::<()>().await;
        });
        end(runtime);
        assert_eq!(was_refused.try_recv(), Ok(is_hurried));
    }
}

#[test]
fn a_closure_runs_whole_or_not_at_all_before_its_runtime_ends() {
    let rig = block_on(Rig::new());
    for (round, runtime) in runtimes().take(300).enumerate() {
        let (lease, (sender, steps)) = (rig.lease("test"), mpsc::channel());
        let work = move || {
            sender.send("began").unwrap();
            std::thread::sleep(Duration::from_millis(1));
            sender.send("ended").unwrap();
        };
        let context = runtime.enter();
        match round % 6 {
            // The controls.
            0 | 1 => drop(tokio::task::spawn_blocking(work)),
            _ => drop(path(&lease, "").spawn_blocking(move |_| work())),
        }
        drop(context);
        drop((lease, runtime));
        let seen: Vec<_> = steps.try_iter().collect();
        assert!(seen.is_empty() || seen == ["began", "ended"], "{seen:?}");
        assert_eq!(steps.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        assert!(rig.holders().is_empty());
    }
}

#[test]
fn a_closure_with_no_runtime_is_refused_and_holds_nothing() {
    let rig = block_on(Rig::new());
    let task = rig.lease("test").disk().spawn_blocking(|_| ());
    assert!(rig.holders().is_empty());
    let refused = error(block_on(task)).to_string();
    assert!(refused.contains("Tokio 1.x runtime"), "{refused}");
}

#[test]
fn cleanup_needs_no_runtime() -> TestResult {
    let runtime = Runtime::new()?;
    let rig = runtime.block_on(Rig::new());
    let lease = rig.lease("test");
    let mut file = runtime.block_on(path(&lease, "file").create())?;
    let staged = runtime.block_on(path(&lease, "staged").stage())?;
    drop(runtime);

    let stall = block_on(rig.stall());
    let release = block_on(rig.expunge());
    block_on(file.write_all(b"accepted"))?;
    drop((file, staged, stall));
    lease.release();
    drop(block_on(release.relinquished())?);
    assert_eq!(names_in(&rig.dir), ["file"]);
    assert_eq!(rig.real("file"), "accepted");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn paused_time_waits_for_io() -> TestResult {
    let (rig, start) = (Rig::new().await, Instant::now());
    let (lease, other) = (rig.lease("test"), rig.lease_other());
    let (file, bytes) = (path(&lease, "file"), pattern(1 << 20));
    for _ in 0..10 {
        let control = tokio::fs::write(rig.dir.join("control"), &bytes);
        timeout(HOUR, control).await??;
        timeout(HOUR, file.write(&bytes)).await??;
        timeout(HOUR, file.copy(&path(&other, "copy"))).await??;
        timeout(HOUR, file.spawn_blocking(|file| file.read())).await???;
        let stream = async {
            let mut to = path(&lease, "stream").create().await?;
            tokio::io::copy(&mut file.open().await?, &mut to).await?;
            to.write_all(b"dropped").await?;
            drop(to);
            start_and_cancel(file.write(&bytes));
            path(&lease, "stream").open().await?.read_u8().await
        };
        timeout(HOUR, stream).await??;
        timeout(HOUR, rig.registry().flush()).await?;
    }
    assert_eq!(start.elapsed(), Duration::ZERO);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn paused_time_waits_for_a_drain_and_its_audit() -> TestResult {
    // Another test's new child could have a copy of our file's descriptor.
    if passed_alone() {
        return Ok(());
    }
    let rig = Rig::with(|_| {}).await;
    for is_idle in [true, false].repeat(3) {
        if !is_idle {
            let lease = rig.lease("test");
            let mut file = path(&lease, "file").create().await?;
            file.write_all(&pattern(200_000)).await?;
        }
        let release = rig.expunge().await;
        drop(release.relinquished_within(Duration::from_secs(600)).await?);
        rig.sled.restore(rig.id).await;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn paused_time_moves_on_when_there_is_no_work() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "file").create().await?;
    file.write_all(b"never flushed").await?;
    sleep(HOUR).await;
    assert_eq!(rig.real("file"), "never flushed");

    let release = rig.expunge().await;
    let waited = release.relinquished_within(HOUR).await;
    assert!(matches!(waited, Err(ReleaseError::TimedOut(_))));
    Ok(())
}
