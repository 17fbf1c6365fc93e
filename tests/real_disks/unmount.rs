//! After a proof, the kernel lets the disk go at the first try.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use disk_lease::Audit;
use rustix::io::Errno;

use crate::namespace::{run, try_run};
use crate::process::report;
use crate::rounds::{Ending, Mounts, Rounds};
use crate::sled::{self, mount_debug, nested};
use crate::volume::Volume;
use crate::zfs::Pool;

/// A child holds a copy of each of its parent's descriptors until it execs.
const SPAWN_WINDOW: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Company {
    None,
    /// Another thread, which starts processes as fast as it can.
    Spawner,
}

macro_rules! tests {
    ($($name:ident: $rounds:expr;)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs root: run .ci/real-disks"]
        async fn $name() {
            $rounds.await;
        }
    )*};
}

// The audit takes time and looks for descriptors itself, so either could hide a
// fault in the count.
tests! {
    ext4_expunged: ext4(1000, Ending::Expunge, Audit::Native, Company::None);
    ext4_expunged_unaudited: ext4(1000, Ending::Expunge, Audit::Off, Company::None);
    ext4_fenced: ext4(500, Ending::Fence, Audit::Native, Company::None);
    ext4_fenced_unaudited: ext4(500, Ending::Fence, Audit::Off, Company::None);
    ext4_withdrawn: ext4(500, Ending::Withdrawal, Audit::Native, Company::None);
    ext4_withdrawn_unaudited: ext4(500, Ending::Withdrawal, Audit::Off, Company::None);
    ext4_beside_a_spawner: ext4(1000, Ending::Expunge, Audit::Native, Company::Spawner);
    zfs_expunged: zfs(100, Ending::Expunge, Company::None);
    zfs_fenced: zfs(20, Ending::Fence, Company::None);
    zfs_withdrawn: zfs(20, Ending::Withdrawal, Company::None);
    zfs_beside_a_spawner: zfs(40, Ending::Expunge, Company::Spawner);
}

async fn ext4(count: u64, ending: Ending, audit: Audit, company: Company) {
    let Some((sled, [id])) = sled::isolated_with(audit).await else { return };
    let outer = mount_debug(&sled, id);
    let inner = Volume::ext4(sled.dataset_dir(id, nested()));
    let mounts = &match ending {
        Ending::Withdrawal => vec![&inner],
        _ => vec![&outer, &inner],
    };
    judge(Rounds { sled: &sled, id, mounts, ending }, count, company).await;
}

async fn zfs(count: u64, ending: Ending, company: Company) {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let pool = Pool::create(&sled, id).await;
    let mounts: &dyn Mounts = match ending {
        Ending::Withdrawal => &ZfsDataset(pool.dataset(&nested())),
        _ => &pool,
    };
    judge(Rounds { sled: &sled, id, mounts, ending }, count, company).await;
}

async fn judge(rounds: Rounds<'_>, count: u64, company: Company) {
    rounds.prepare();
    let (_running, stopped) = mpsc::channel::<()>();
    if company == Company::Spawner {
        thread::spawn(move || {
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                run(&["true"]);
            }
        });
    }
    let started = Instant::now();
    let (leased, in_flight) = rounds.leased(count).await;
    let took = started.elapsed();
    let control = rounds.unleased(count).await;
    report(format!(
        "{leased}, with I/O in flight in {in_flight}, in {took:.1?}; \
         tokio::fs + TaskTracker: {control}"
    ));
    assert!(in_flight > count / 2, "the consumers were mostly idle");
    match company {
        Company::None => assert_eq!(leased.busy, 0),
        Company::Spawner => assert!(leased.longest_busy < SPAWN_WINDOW),
    }
}

/// Outermost first.
impl Mounts for Vec<&Volume> {
    fn mount(&self) {
        self.iter().for_each(|volume| volume.mount());
    }

    fn try_unmount(&self) -> bool {
        self.iter().rev().all(|volume| match volume.try_unmount() {
            // An earlier try may have got this far.
            Ok(()) | Err(Errno::INVAL) => true,
            Err(Errno::BUSY) => false,
            Err(errno) => panic!("cannot unmount {}: {errno}", volume.dir),
        })
    }
}

impl Mounts for Pool {
    fn mount(&self) {
        self.import();
    }

    fn try_unmount(&self) -> bool {
        unless_busy(self.try_export())
    }
}

struct ZfsDataset(String);

impl Mounts for ZfsDataset {
    fn mount(&self) {
        run(&["zfs", "mount", &self.0]);
    }

    fn try_unmount(&self) -> bool {
        unless_busy(try_run(&["zfs", "unmount", &self.0]))
    }
}

fn unless_busy<T>(result: Result<T, String>) -> bool {
    result.map_err(|error| assert!(error.contains("busy"), "{error}")).is_ok()
}
