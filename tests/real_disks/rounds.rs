//! Rounds of getting consumers busy, taking the disk away and unmounting it.
//!
//! The kernel-ZFS tests include this file too.

use std::convert::Infallible;
use std::process::Command;
use std::sync::mpsc::{SyncSender, TryRecvError, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use camino::Utf8PathBuf;
use disk_lease::testing::TestSled;
use disk_lease::{
    DatasetName, DiskId, DiskState, Error, ErrorKind, Holder, Lease, Release,
};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::process::report;
use crate::sled::{PATIENCE, lease, nested, path, proof};
use crate::workload::{self, Step};

const CONSUMERS: usize = 6;

/// What a round unmounts.
pub trait Mounts: Send + Sync {
    fn mount(&self);
    /// False if the kernel says that something is busy.
    fn try_unmount(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The consumers are asked to let go, and do.
    Expunge,
    /// They are asked and take no notice, so they are cut off.
    Fence,
    /// The nested dataset is withdrawn, while work on its parent goes on.
    Withdrawal,
    /// The same, by `destroy_dataset`.
    Destruction,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    None,
    /// Another thread, which starts processes as fast as it can.
    Spawner,
}

pub struct Rounds<'a> {
    pub sled: &'a TestSled,
    pub id: DiskId,
    pub mounts: Arc<dyn Mounts>,
    pub ending: Ending,
}

/// An export's closure runs as a task of its own, so it cannot borrow the tally.
type SharedTally = Arc<Mutex<Tally>>;

/// What the kernel said.
#[derive(Default)]
struct Tally {
    rounds: u64,
    /// Rounds whose first try was refused.
    busy: u64,
    /// Those of them that the spawner does not explain.
    unexplained: u64,
    spawner: Option<Spawner>,
}

impl Ending {
    pub fn takes_the_whole_disk(self) -> bool {
        matches!(self, Self::Expunge | Self::Fence)
    }
}

impl Rounds<'_> {
    /// Checks that no leased round is busy, and that the same work with no
    /// leases is, in at least one round in twenty.
    pub async fn judge(&self, count: u64, company: Company) {
        let spawner = (company == Company::Spawner).then(Spawner::start);
        let tally = Arc::new(Mutex::new(Tally { spawner, ..Tally::default() }));
        let in_flight = self.leased(count, &tally).await;
        let leased = std::mem::take(&mut *tally.lock().unwrap());
        report(format!("{leased}, with I/O in flight in {in_flight}"));
        assert_eq!(leased.unexplained, 0);
        assert!(in_flight > count / 2, "the consumers were mostly idle");

        drop(leased);
        let mut control = Tally::default();
        while control.busy < count / 5 && control.rounds < 4 * count {
            self.unleased(&mut control).await;
        }
        report(format!("with tokio::fs and a TaskTracker, {control}"));
        assert!(control.busy >= count / 5, "the work provokes no race");
    }

    fn dir(&self, consumer: usize) -> Utf8PathBuf {
        let dataset = self.sled.dataset_dir(self.id, dataset_of(consumer));
        dataset.join(consumer.to_string())
    }

    fn prepare(&self) {
        (0..CONSUMERS).for_each(|n| workload::prepare(&self.dir(n)));
    }

    /// Unmounts on the library's word. Gives the number of rounds that had I/O
    /// in flight when the disk was taken away.
    async fn leased(&self, rounds: u64, tally: &SharedTally) -> u64 {
        let mut in_flight = 0;
        for seed in 0..rounds {
            self.prepare();
            let tasks = get_busy(seed, |n, script| {
                let lease = lease(self.sled, self.id);
                tokio::spawn(consume(lease, n, script, self.ending))
            })
            .await;
            in_flight += u64::from(self.has_io_in_flight());
            match self.ending {
                Ending::Expunge => self.expunge(tally).await,
                Ending::Fence => self.fence(tally).await,
                Ending::Withdrawal => self.withdraw(tally).await,
                Ending::Destruction => self.destroy(tally).await,
            }
            for error in stop(tasks).await {
                use ErrorKind::{Fenced, NotMounted, Withdrawn};
                match (self.ending, Error::from_io(&error).map(Error::kind)) {
                    (Ending::Fence, Some(Fenced)) => {}
                    (Ending::Withdrawal, Some(Withdrawn)) => {}
                    (Ending::Destruction, Some(Withdrawn | NotMounted)) => {}
                    _ => panic!("round {seed}: {error}"),
                }
            }
            self.sled.registry().flush().await;
            self.mounts.mount();
            self.sled.restore(self.id).await;
            self.sled
                .registry()
                .offer_dataset(self.id, nested())
                .await
                .unwrap();
        }
        in_flight
    }

    async fn expunge(&self, tally: &SharedTally) {
        self.export(&self.sled.expunge(self.id).await, tally).await;
    }

    async fn fence(&self, tally: &SharedTally) {
        let idler = lease(self.sled, self.id);
        let mut kept_open = path(&idler, "idle").create().await.unwrap();
        kept_open.write_all(b"accepted").await.unwrap();
        let release = self.sled.expunge(self.id).await;
        release.fence();
        self.export(&release, tally).await;
    }

    async fn export(&self, release: &Release, tally: &SharedTally) {
        let (tally, mounts) = (tally.clone(), self.mounts.clone());
        let proof = proof(release).await;
        proof
            .export(async move |_| tally.lock().unwrap().unmount(&*mounts))
            .await
            .unwrap()
            .unwrap();
        let state = self.sled.registry().disk_status(self.id).unwrap().state;
        assert!(matches!(state, DiskState::Exported { .. }), "{state:?}");
    }

    async fn withdraw(&self, tally: &SharedTally) {
        let withdrawal =
            self.sled.registry().withdraw_dataset(self.id, nested()).unwrap();
        let _proof = withdrawal.withdrawn_within(PATIENCE).await.unwrap();
        tally.lock().unwrap().unmount(&*self.mounts).unwrap();
    }

    async fn destroy(&self, tally: &SharedTally) {
        let (tally, mounts) = (tally.clone(), self.mounts.clone());
        self.sled
            .registry()
            .destroy_dataset(self.id, nested(), PATIENCE, async move |_| {
                tally.lock().unwrap().unmount(&*mounts)
            })
            .await
            .unwrap()
            .unwrap();
    }

    fn has_io_in_flight(&self) -> bool {
        let status = self.sled.registry().disk_status(self.id).unwrap();
        status.holders.iter().any(|holder| {
            matches!(holder, Holder::Lease { open_files, operations, .. }
                if open_files.len() + operations.len() > 0)
        })
    }

    /// A round of the control, which unmounts once every `TaskTracker` token
    /// is dropped. Its nearest thing to a fence is to abort every task.
    async fn unleased(&self, tally: &mut Tally) {
        self.prepare();
        let (tracker, asked) = (TaskTracker::new(), CancellationToken::new());
        let tasks = get_busy(tally.rounds, |n, mut script| {
            let dir = self.dir(n);
            let leaves =
                self.ending.takes_the_whole_disk() || dataset_of(n) == nested();
            let token = leaves.then(|| tracker.token());
            let asked = if leaves { asked.clone() } else { <_>::default() };
            tokio::spawn(async move {
                let _token = token;
                let work = async {
                    while !asked.is_cancelled() {
                        // Work left from the last round may get in the way.
                        _ = script.next().unleased(&dir).await;
                    }
                };
                match finishes_its_step(n) {
                    true => work.await,
                    false => _ = asked.run_until_cancelled(work).await,
                }
                Ok(())
            })
        })
        .await;
        match self.ending {
            Ending::Fence => tasks.iter().for_each(JoinHandle::abort),
            _ => asked.cancel(),
        }
        tracker.close();
        tracker.wait().await;
        tally.unmount(&*self.mounts).unwrap();
        stop(tasks).await;
        self.mounts.mount();
    }
}

type Task = JoinHandle<io::Result<()>>;

/// One consumer's steps, which it announces as it takes them.
struct Script {
    rng: SmallRng,
    started: mpsc::UnboundedSender<()>,
}

impl Script {
    fn next(&mut self) -> Step {
        _ = self.started.send(());
        Step::random(&mut self.rng)
    }
}

fn dataset_of(consumer: usize) -> DatasetName {
    if consumer.is_multiple_of(2) { nested() } else { DatasetName::DEBUG }
}

/// Whether a consumer that is asked to let go does so only between steps.
fn finishes_its_step(consumer: usize) -> bool {
    consumer == CONSUMERS - 1
}

/// Starts the consumers, and aborts some while they take a few steps.
async fn get_busy(
    seed: u64,
    spawn: impl Fn(usize, Script) -> Task,
) -> Vec<Task> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let (started, mut steps) = mpsc::unbounded_channel();
    let script = |_| Script {
        rng: SmallRng::from_rng(&mut rng),
        started: started.clone(),
    };
    let scripts = (0..CONSUMERS).map(script).enumerate();
    let tasks: Vec<_> = scripts.map(|(n, script)| spawn(n, script)).collect();
    drop(started);
    for _ in 0..rng.random_range(CONSUMERS..3 * CONSUMERS) {
        steps.recv().await;
        if rng.random_ratio(1, 5) {
            // The first is spared, so that there is always a next step.
            tasks[rng.random_range(1..CONSUMERS)].abort();
        }
    }
    tasks
}

async fn consume(
    lease: Lease,
    n: usize,
    mut script: Script,
    ending: Ending,
) -> io::Result<()> {
    let dir = lease.disk().dataset(dataset_of(n))?.join(n.to_string())?;
    let listens = ending != Ending::Fence;
    let work = async {
        while !(listens && lease.is_release_requested()) {
            script.next().leased(&dir).await?;
        }
        Ok(())
    };
    match listens && !finishes_its_step(n) {
        true => lease.run_until_release_requested(work).await.unwrap_or(Ok(())),
        false => work.await,
    }
}

/// Ends the tasks, and gives the errors of those that had failed.
async fn stop(tasks: Vec<Task>) -> Vec<io::Error> {
    tasks.iter().for_each(JoinHandle::abort);
    let mut errors = Vec::new();
    for task in tasks {
        match task.await {
            Ok(result) => errors.extend(result.err()),
            Err(error) => assert!(error.is_cancelled(), "{error}"),
        }
    }
    errors
}

impl Tally {
    /// Tries until the kernel agrees.
    fn unmount(&mut self, mounts: &dyn Mounts) -> Result<(), Infallible> {
        self.rounds += 1;
        if mounts.try_unmount() {
            return Ok(());
        }
        self.busy += 1;
        if let Some(spawner) = &self.spawner {
            spawner.wait_for_its_child();
            if mounts.try_unmount() {
                return Ok(());
            }
        }
        self.unexplained += 1;
        let deadline = Instant::now() + PATIENCE;
        while !mounts.try_unmount() {
            assert!(Instant::now() < deadline, "the mount stays busy");
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rounds, busy, .. } = self;
        write!(f, "busy in {busy} of {rounds} rounds")
    }
}

/// A thread that starts one process after another. Until it execs, each has a
/// copy of every descriptor, which no count can know of.
struct Spawner(SyncSender<()>);

impl Spawner {
    fn start() -> Self {
        let (between_children, callers) = sync_channel(0);
        thread::spawn(move || {
            while callers.try_recv() != Err(TryRecvError::Disconnected) {
                assert!(Command::new("true").status().unwrap().success());
            }
        });
        Self(between_children)
    }

    fn wait_for_its_child(&self) {
        self.0.send(()).unwrap();
    }
}
