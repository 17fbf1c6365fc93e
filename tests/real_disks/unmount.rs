//! After a proof, the kernel lets the disk go at the first try.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use disk_lease::Audit;
use rustix::io::Errno;

use crate::process::report;
use crate::rounds::{Ending, Mounts, Rounds};
use crate::run::run;
use crate::sled::{self, mount_debug, nested};
use crate::volume::Volume;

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
