//! However busy a pool was, ZFS lets it go at the first try after a proof.

use std::sync::Arc;

use camino::Utf8Path;
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::pool::Pool;
use crate::rounds::{Company, Ending, Mounts, Rounds};
use crate::run::{run, try_run};
use crate::sled::{self, nested};

macro_rules! tests {
    ($($name:ident: $count:expr, $ending:ident, $company:ident;)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs the guest: run .ci/zfs-guest"]
        async fn $name() {
            rounds($count, Ending::$ending, Company::$company).await;
        }
    )*};
}

tests! {
    expunged: 50, Expunge, None;
    fenced: 20, Fence, None;
    withdrawn: 20, Withdrawal, None;
    destroyed: 20, Destruction, None;
    beside_a_spawner: 10, Expunge, Spawner;
}

async fn rounds(count: u64, ending: Ending, company: Company) {
    let Some((sled, [pool])) = sled::boot().await else { return };
    let id = pool.id;
    let mounts: Arc<dyn Mounts> = match ending {
        Ending::Expunge | Ending::Fence => Arc::new(pool),
        Ending::Withdrawal => Arc::new(Unmounted(pool)),
        Ending::Destruction => Arc::new(Destroyed(pool)),
    };
    let rounds = Rounds { sled: &sled, id, mounts, ending };
    rounds.judge(count, company).await;
}

impl Mounts for Pool {
    fn mount(&self) {
        self.import();
    }

    fn try_unmount(&self) -> bool {
        unmount_now(&self.path("nested"))
            && unmount_now(&self.path(""))
            && unless_busy(self.try_export())
    }
}

/// A pool whose nested dataset is unmounted.
struct Unmounted(Pool);

impl Mounts for Unmounted {
    fn mount(&self) {
        run(&["zfs", "mount", &self.0.dataset(nested())]);
    }

    fn try_unmount(&self) -> bool {
        unmount_now(&self.0.path("nested"))
    }
}

/// A pool whose nested dataset is destroyed.
struct Destroyed(Pool);

impl Mounts for Destroyed {
    fn mount(&self) {
        run(&["zfs", "create", &self.0.dataset(nested())]);
    }

    fn try_unmount(&self) -> bool {
        let name = self.0.dataset(nested());
        unmount_now(&self.0.path("nested"))
            && unless_busy(try_run(&["zfs", "destroy", &name]))
    }
}

/// What ZFS's commands do first. Under emulation they take so long to start
/// that a late close would be over by then, even the control's.
fn unmount_now(dir: &Utf8Path) -> bool {
    match unmount(dir.as_str(), UnmountFlags::empty()) {
        // An earlier try may have got this far.
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => true,
        Err(Errno::BUSY) => false,
        Err(errno) => panic!("cannot unmount {dir}: {errno}"),
    }
}

fn unless_busy<T>(result: Result<T, String>) -> bool {
    result.map_err(|error| assert!(error.contains("busy"), "{error}")).is_ok()
}
