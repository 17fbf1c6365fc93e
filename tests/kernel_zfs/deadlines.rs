//! An import, an export or a destroy that misses a plain `timeout` runs on, and
//! the registry gives no false answer until it has ended.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use disk_lease::testing::TestSled;
use disk_lease::{
    DiskState, ErrorKind, FactError, Generation, Release, Removal,
};
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::guest;
use crate::pool::{Pool, mounted, spawn, tune};
use crate::run::{run, try_run};
use crate::sled::{
    self, PATIENCE, assert_held_by, assert_no_proof, end, export, is_exported,
    is_stuck, lease, nested, outsider, path, proof, status, until,
};

const DEADLINE: Duration = Duration::from_secs(3);

/// In bytes a second. At this rate even an import, which writes little more than
/// the pool's labels, takes minutes.
const CRAWL: u64 = 2000;

/// A command for an owner's closure to run, which tells the test how it is doing.
struct Step {
    words: Vec<String>,
    started: oneshot::Sender<u32>,
    ended: oneshot::Sender<ExitStatus>,
}

/// The test's view of a [`Step`].
struct Progress {
    pid: oneshot::Receiver<u32>,
    status: oneshot::Receiver<ExitStatus>,
}

impl Step {
    fn new(words: &[&str]) -> (Self, Progress) {
        let words = words.iter().map(ToString::to_string).collect();
        let ((started, pid), (ended, status)) =
            (oneshot::channel(), oneshot::channel());
        (Self { words, started, ended }, Progress { pid, status })
    }

    async fn run(self) -> Result<(), ExitStatus> {
        let mut child =
            spawn(&Vec::from_iter(self.words.iter().map(String::as_str)));
        _ = self.started.send(child.id());
        let status =
            spawn_blocking(move || child.wait().unwrap()).await.unwrap();
        _ = self.ended.send(status);
        status.success().then_some(()).ok_or(status)
    }
}

impl Progress {
    /// Returns once the command is waiting in the kernel, within `function`.
    async fn until_blocked_in(&mut self, function: &str) {
        let stack = format!("/proc/{}/stack", (&mut self.pid).await.unwrap());
        let stack = || std::fs::read_to_string(&stack).unwrap();
        until("the command blocks", || stack().contains(function)).await;
    }

    /// The control for the checks before it, which mean nothing otherwise.
    #[track_caller]
    fn assert_running(&mut self) {
        assert_eq!(self.status.try_recv(), Err(TryRecvError::Empty));
    }

    async fn until_it_succeeds(self) {
        let status = timeout(PATIENCE, self.status).await.expect("it ends");
        assert!(status.unwrap().success());
    }
}

async fn assert_misses_its_deadline(call: impl Future) {
    assert!(timeout(DEADLINE, call).await.is_err(), "it met its deadline");
}

/// Slows the pool's device, and gives ZFS hours of writing to do.
fn clog(pool: &Pool) {
    tune("zfs_txg_timeout", 3600);
    pool.device.throttle(CRAWL);
    let file = format!("of={}", pool.dir.join("backlog"));
    run(&["dd", "if=/dev/urandom", &file, "bs=1M", "count=16"]);
}

/// Exports the pool, and starts an import that misses its deadline.
async fn start_slow_import(sled: &TestSled, pool: &Pool) -> Progress {
    let registry = sled.registry();
    export(sled, &registry.lose(pool.id).unwrap(), pool).await;
    pool.device.throttle(CRAWL);
    let (zpool, mut import) =
        Step::new(&["zpool", "import", "-c", &pool.cache(), &pool.name]);
    let spec = sled.spec(pool.id);
    assert_misses_its_deadline(registry.import(spec.clone(), || zpool.run()))
        .await;
    import.until_blocked_in("txg_wait_synced").await;

    assert_eq!(status(sled, pool.id).state, DiskState::Importing);
    let retry = registry.import(spec, async || io::Result::Ok(())).await;
    assert_eq!(retry.unwrap_err(), FactError::Importing(pool.id));
    import
}

/// Checks that the disk that generation 2 removed can be neither proved free
/// nor exported.
async fn assert_not_let_go(sled: &TestSled, release: &Release) {
    assert_no_proof(release).await;
    let untried = async |_| -> Result<(), String> { panic!("tried too soon") };
    assert!(release.export_unaudited(untried).await.is_err());
    let inventory = sled.registry().inventory();
    assert_eq!(inventory.relinquished_through, Some(Generation(1)));
    assert_eq!(inventory.exported_through, Some(Generation(1)));
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_slow_import_delays_the_proof_until_it_lands() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    let mut import = start_slow_import(&sled, &pool).await;

    // Nothing is mounted yet, so only the running import holds the disk.
    let release = sled.expunge(pool.id).await;
    release.fence();
    assert_not_let_go(&sled, &release).await;
    assert_eq!(mounted(), [""; 0]);
    import.assert_running();

    pool.device.throttle(0);
    import.until_it_succeeds().await;
    let shell = outsider(|c| c.current_dir(pool.path("")));
    assert_held_by(&release, &shell).await;
    assert!(sled.registry().consumer("test").lease(pool.id).is_err());
    end(shell);
    export(&sled, &release, &pool).await;
    assert_eq!(pool.state(), None);
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_hung_import_is_stuck_and_gives_no_proof() {
    let Some((sled, [dead, healthy])) = sled::boot().await else { return };
    let registry = sled.registry();
    let mut import = start_slow_import(&sled, &dead).await;
    dead.device.fail();
    dead.device.throttle(0);
    dead.until_suspended().await;

    registry.fail(dead.id, "its import missed a deadline").unwrap();
    let release = sled.expunge(dead.id).await;
    release.fence();
    until("it is said to be stuck", || is_stuck(&sled, dead.id)).await;
    assert_not_let_go(&sled, &release).await;
    println!("{}", registry.inventory());

    let holder = lease(&sled, healthy.id);
    path(&holder, "file").replace("files still work").await.unwrap();
    holder.release();
    drop(proof(&sled.expunge(healthy.id).await).await);
    let progress = registry.inventory().progress(dead.id, Generation(2));
    assert_eq!(progress, Removal::Stuck);
    import.assert_running();
    guest::pass();
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_slow_export_is_recorded_only_when_it_lands() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    let registry = sled.registry();
    let release = registry.lose(pool.id).unwrap();
    let [first, second] = [proof(&release).await, proof(&release).await];
    // With nothing left to write, the unmounts are quick and only the export's
    // own writes are slow.
    run(&["zpool", "sync", &pool.name]);
    pool.device.throttle(CRAWL);
    let (zpool, mut export) = Step::new(&["zpool", "export", &pool.name]);
    assert_misses_its_deadline(first.export(async |_| zpool.run().await)).await;

    // The mount table already agrees with an export that has yet to happen.
    until("its mounts have gone", || mounted().is_empty()).await;
    let untried =
        async |_: &_| -> Result<(), String> { panic!("a second export") };
    assert_misses_its_deadline(second.export(untried)).await;
    assert!(!is_exported(&sled, pool.id));
    let import =
        registry.import(sled.spec(pool.id), async || io::Result::Ok(()));
    assert_eq!(import.await.unwrap_err(), FactError::BeingTornDown(pool.id));
    assert!(pool.state().is_some());
    export.assert_running();

    pool.device.throttle(0);
    export.until_it_succeeds().await;
    until("the export is recorded", || is_exported(&sled, pool.id)).await;
    assert_eq!(pool.state(), None);
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_slow_destroy_keeps_its_dataset_closed_until_it_lands() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    let (registry, name) = (sled.registry(), pool.dataset(nested()));
    let holder = lease(&sled, pool.id);
    let write = async || {
        holder.disk().dataset(nested())?.join("file")?.replace("new").await
    };
    write().await.unwrap();
    clog(&pool);
    let (zfs, mut destroy) = Step::new(&["zfs", "destroy", &name]);
    let call =
        registry.destroy_dataset(pool.id, nested(), PATIENCE, async |_| {
            zfs.run().await
        });
    // Until the closure has started, a timeout would cancel the whole call.
    let mut call = Box::pin(call);
    tokio::select! {
        _ = &mut call => panic!("it was not slow"),
        pid = &mut destroy.pid => assert!(pid.is_ok()),
    }
    assert_misses_its_deadline(call).await;

    assert_eq!(write().await.unwrap_err().kind(), ErrorKind::Withdrawn);
    let offer = registry.offer_dataset(pool.id, nested()).await;
    assert_eq!(offer, Err(FactError::ProofHeld(nested())));
    holder.release();
    let release = sled.expunge(pool.id).await;
    release.fence();
    assert_not_let_go(&sled, &release).await;
    destroy.assert_running();

    pool.device.throttle(0);
    destroy.until_it_succeeds().await;
    let listing = try_run(&["zfs", "list", &name]).unwrap_err();
    assert!(listing.contains("does not exist"), "{listing}");
    export(&sled, &release, &pool).await;
}
