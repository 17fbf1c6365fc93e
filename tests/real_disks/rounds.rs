//! Rounds of getting consumers busy, taking the disk away and unmounting it.

use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, DiskId, Error, ErrorKind, Holder, Lease};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::sled::{PATIENCE, lease, nested, path, proof};
use crate::workload::{self, Step};

const CONSUMERS: usize = 6;

/// What a round unmounts.
pub trait Mounts {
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
}

pub struct Rounds<'a> {
    pub sled: &'a TestSled,
    pub id: DiskId,
    pub mounts: &'a dyn Mounts,
    pub ending: Ending,
}

/// What the kernel said.
#[derive(Default)]
pub struct Tally {
    rounds: u64,
    /// Rounds whose first try was refused.
    pub busy: u64,
    /// The longest after a first try that another was refused.
    pub longest_busy: Duration,
}

impl Rounds<'_> {
    pub fn prepare(&self) {
        for n in 0..CONSUMERS {
            let dataset = self.sled.dataset_dir(self.id, dataset_of(n));
            workload::prepare(&dataset.join(n.to_string()));
        }
    }

    /// Unmounts on the library's word. Also counts the rounds that had I/O in
    /// flight when the disk was taken away.
    pub async fn leased(&self, rounds: u64) -> (Tally, u64) {
        let (mut tally, mut in_flight) = (Tally::default(), 0);
        for seed in 0..rounds {
            let tasks = get_busy(seed, |n, script| {
                let lease = lease(self.sled, self.id);
                tokio::spawn(consume(lease, n, script, self.ending))
            })
            .await;
            in_flight += u64::from(self.has_io_in_flight());
            match self.ending {
                Ending::Expunge => self.expunge(&mut tally).await,
                Ending::Fence => self.fence(&mut tally).await,
                Ending::Withdrawal => self.withdraw(&mut tally).await,
            }
            for error in stop(tasks).await {
                let kind = Error::from_io(&error).map(Error::kind);
                match (self.ending, kind) {
                    (Ending::Fence, Some(ErrorKind::Fenced)) => {}
                    (Ending::Withdrawal, Some(ErrorKind::Withdrawn)) => {}
                    _ => panic!("round {seed}: {error}"),
                }
            }
            self.sled.registry().flush().await;
            self.mounts.mount();
            self.sled.restore(self.id).await;
            self.sled.registry().offer_dataset(self.id, nested()).unwrap();
        }
        (tally, in_flight)
    }

    async fn expunge(&self, tally: &mut Tally) {
        let _proof = proof(&self.sled.expunge(self.id).await).await;
        tally.unmount(self.mounts);
    }

    async fn fence(&self, tally: &mut Tally) {
        let idler = lease(self.sled, self.id);
        let mut kept_open = path(&idler, "idle").create().await.unwrap();
        kept_open.write_all(b"accepted").await.unwrap();
        let release = self.sled.expunge(self.id).await;
        release.fence();
        let _proof = proof(&release).await;
        tally.unmount(self.mounts);
    }

    async fn withdraw(&self, tally: &mut Tally) {
        let withdrawal =
            self.sled.registry().withdraw_dataset(self.id, nested()).unwrap();
        let _proof = withdrawal.withdrawn_within(PATIENCE).await.unwrap();
        tally.unmount(self.mounts);
    }

    fn has_io_in_flight(&self) -> bool {
        let status = self.sled.registry().disk_status(self.id).unwrap();
        status.holders.iter().any(|holder| {
            matches!(holder, Holder::Lease { open_files, operations, .. }
                if open_files.len() + operations.len() > 0)
        })
    }

    /// The control: unmounts once every `TaskTracker` token is dropped. Its
    /// nearest thing to a fence is to abort every task.
    pub async fn unleased(&self, rounds: u64) -> Tally {
        let mut tally = Tally::default();
        for seed in 0..rounds {
            let (tracker, asked) =
                (TaskTracker::new(), CancellationToken::new());
            let tasks = get_busy(seed, |n, mut script| {
                let dir = self.sled.dataset_dir(self.id, dataset_of(n));
                let dir = dir.join(n.to_string());
                let leaves = self.ending != Ending::Withdrawal
                    || dataset_of(n) == nested();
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
            tally.unmount(self.mounts);
            stop(tasks).await;
            self.mounts.mount();
        }
        tally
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
    fn unmount(&mut self, mounts: &dyn Mounts) {
        self.rounds += 1;
        if mounts.try_unmount() {
            return;
        }
        self.busy += 1;
        let refused = Instant::now();
        loop {
            thread::sleep(Duration::from_millis(1));
            // Read before trying, so that a stall of this thread is not
            // counted.
            let busy_for = refused.elapsed();
            if mounts.try_unmount() {
                return;
            }
            assert!(busy_for < PATIENCE, "the mount stays busy");
            self.longest_busy = self.longest_busy.max(busy_for);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rounds, busy, longest_busy } = self;
        let percent = 100.0 * *busy as f64 / *rounds as f64;
        write!(f, "busy in {busy} of {rounds} ({percent:.1}%")?;
        if !longest_busy.is_zero() {
            write!(f, ", still busy after {longest_busy:.1?} at worst")?;
        }
        f.write_str(")")
    }
}
