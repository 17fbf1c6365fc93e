//! After a proof, the kernel lets the disk go at the first try.

use std::sync::Arc;

use disk_lease::{Audit, RegistryConfig};
use rustix::io::Errno;

use crate::rounds::{Company, Ending, Mounts, Rounds};
use crate::sled::{self, mount_debug, nested};
use crate::volume::Volume;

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
    ext4_destroyed: ext4(500, Ending::Destruction, Audit::Native, Company::None);
    ext4_beside_a_spawner: ext4(1000, Ending::Expunge, Audit::Native, Company::Spawner);
}

async fn ext4(count: u64, ending: Ending, audit: Audit, company: Company) {
    let config = RegistryConfig { audit, ..Default::default() };
    let Some((sled, [id])) = sled::isolated_with(config).await else { return };
    let outer = mount_debug(&sled, id);
    let inner = Volume::ext4(sled.dataset_dir(id, nested()));
    let mounts = Arc::new(match ending.takes_the_whole_disk() {
        true => vec![outer, inner],
        false => vec![inner],
    });
    Rounds { sled: &sled, id, mounts, ending }.judge(count, company).await;
}

/// Outermost first.
impl Mounts for Vec<Volume> {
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
