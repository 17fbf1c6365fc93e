//! A sled with two disks and a log.

use std::io::SeekFrom;
use std::sync::{Arc, Once};

use camino::Utf8PathBuf;
use disk_lease::testing::TestSled;
use disk_lease::{Audit, DiskId, Lease, Registry, RegistryConfig, Release};
use rustix::process::Signal;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

use super::log::Log;
use super::{DEBUG, describe};

/// No filesystem can write a byte here.
pub const NO_ROOM: SeekFrom = SeekFrom::Start(i64::MAX as u64);

const THREADS_PER_DISK: usize = 16;

/// Methods are about the disk `id`.
pub struct Rig {
    pub sled: TestSled,
    pub id: DiskId,
    pub other: DiskId,
    pub log: Arc<Log>,
    /// The real directory of `id`'s debug dataset.
    pub dir: Utf8PathBuf,
}

/// A disk whose I/O has stopped, until this is dropped.
pub struct Stall(Arc<Log>);

impl Rig {
    /// The audit is off, so a proof rests on the count alone.
    pub async fn new() -> Self {
        Self::with(|config| {
            config.audit = Audit::Off;
            config.stuck_after = std::time::Duration::from_millis(200);
        })
        .await
    }

    pub async fn with(configure: impl FnOnce(&mut RegistryConfig)) -> Self {
        survive_file_size_signals();
        let log = Arc::<Log>::default();
        let sled = TestSled::with_config(2, &log.logger(), configure).await;
        let &[id, other] = sled.disk_ids() else { unreachable!() };
        Self { dir: sled.dataset_dir(id, DEBUG), sled, id, other, log }
    }

    pub fn registry(&self) -> &Registry {
        self.sled.registry()
    }

    pub fn lease(&self, consumer: &str) -> Lease {
        self.registry().consumer(consumer).lease(self.id).unwrap()
    }

    pub fn lease_other(&self) -> Lease {
        self.registry().consumer("other").lease(self.other).unwrap()
    }

    pub async fn expunge(&self) -> Release {
        self.sled.expunge(self.id).await
    }

    /// The holders in inventory, apart from a [`Stall`]'s own.
    pub fn holders(&self) -> Vec<String> {
        let mut holders = self.registry().disk_status(self.id).unwrap().holders;
        holders.retain(|holder| holder.consumer() != Some("stall"));
        describe(&holders)
    }

    /// A file's content, read behind the library's back.
    pub fn real(&self, path: &str) -> String {
        std::fs::read_to_string(self.dir.join(path)).unwrap()
    }

    /// Parks each of the disk's threads in logging a failed write, so that
    /// later work stays in flight for as long as a test needs.
    pub async fn stall(&self) -> Stall {
        let lease = self.lease("stall");
        let dataset = disk_lease::DatasetName::LOCAL_STORAGE;
        let dir = lease.disk().dataset(dataset).unwrap().root();
        let mut files = Vec::new();
        for _ in 0..THREADS_PER_DISK {
            files.push(dir.tempfile().await.unwrap());
        }
        self.log.park_errors(true);
        let stall = Stall(self.log.clone());
        // None is dropped yet, since later writes may wait for a close.
        for file in &mut files {
            file.seek(NO_ROOM).await.unwrap();
            file.write_all(b"no room").await.unwrap();
            super::start_and_cancel(file.flush());
        }
        self.log.wait_for_parked(files.len());
        stall
    }
}

impl Stall {
    /// Ends the stall from another thread, once this one has had time to block.
    pub fn end_soon(self) {
        std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            drop(self);
        });
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.park_errors(false);
    }
}

/// illumos and macOS can answer a write at [`NO_ROOM`] with `SIGXFSZ` as well as
/// an error, and that would kill the tests. tokio never removes a handler.
fn survive_file_size_signals() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let install = || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let kind = SignalKind::from_raw(Signal::XFSZ.as_raw());
            runtime
                .enable_io()
                .build()?
                .block_on(async { signal(kind).map(drop) })
        };
        // A runtime cannot be started on a thread that is already in one.
        std::thread::spawn(install).join().unwrap().unwrap();
    });
}
