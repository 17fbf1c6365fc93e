//! Model checks. In this build `sync` is shuttle's, so these drive the shipped
//! registry, gate, scheduler and thread pool through chosen schedules.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Waker};

use camino::{Utf8Path, Utf8PathBuf};
use shuttle::future::block_on;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uuid::Uuid;

use crate::count::{Admission, Hold, Origin, Use};
use crate::*;

const ID: DiskId = DiskId(Uuid::from_u128(1));
const SEED: u64 = 0x5eed;
const SCHEDULES: usize = 1000;
/// PCT finds a fault that needs this many orderings with a known probability.
const PCT_DEPTH: usize = 4;

/// One managed disk, with the audit off so that only the count is judged.
#[derive(Clone)]
struct Sled {
    registry: Registry,
    consumer: Consumer,
    file: Utf8PathBuf,
    /// Threads that are using the disk, by their own account.
    users: Arc<AtomicUsize>,
}

fn check(test: fn(Sled)) {
    let dir = camino_tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize_utf8().unwrap();
    let run = move || test(Sled::new(&root));
    let mut config = Config::new();
    config.stack_size = 512 * 1024;
    let random = RandomScheduler::new_from_seed(SEED, SCHEDULES);
    Runner::new(random, config.clone()).run(run.clone());
    let pct = PctScheduler::new_from_seed(SEED, PCT_DEPTH, SCHEDULES);
    Runner::new(pct, config).run(run);
}

fn spec() -> DiskSpec {
    let [vendor, model, serial] = ["v", "m", "s"].map(String::from);
    DiskSpec::u2(ID, ID.0, DiskIdentity { vendor, model, serial })
}

fn file(lease: &Lease) -> Result<LeasedPath<'_>> {
    lease.disk().dataset(DatasetName::DEBUG)?.join("file")
}

impl Sled {
    fn new(root: &Utf8Path) -> Self {
        let config = RegistryConfig {
            root: root.to_owned(),
            require_mounts: false,
            audit: Audit::Off,
            ..Default::default()
        };
        let log = slog::Logger::root(slog::Discard, slog::o!());
        let (registry, recovery) = Registry::new(&log, config).unwrap();
        registry.use_only_these_disks(Generation(1), [spec()]).unwrap();
        registry.adopt(spec()).unwrap();
        block_on(registry.offer_dataset(ID, DatasetName::DEBUG)).unwrap();
        recovery.finish();

        let file = spec().pool().directory(root).join("crypt/debug/file");
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, "").unwrap();
        let consumer = registry.consumer("model");
        Self { registry, consumer, file, users: Arc::default() }
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> T + Send + 'static,
    ) -> thread::JoinHandle<T> {
        let sled = self.clone();
        thread::spawn(move || work(sled))
    }

    fn use_disk(&self) {
        self.users.fetch_add(1, SeqCst);
        thread::yield_now();
        self.users.fetch_sub(1, SeqCst);
    }

    fn import(&self) -> Result<(), FactError> {
        let sled = self.clone();
        let import = self.registry.import(spec(), async move || {
            sled.use_disk();
            Ok::<_, FactError>(())
        });
        block_on(import)?
    }

    fn expunge(&self) -> Release {
        self.registry.use_only_these_disks(Generation(2), []).unwrap().remove(0)
    }

    /// Nothing uses the disk for as long as the proof is held.
    fn assert_unused<Proof>(&self, _proof: Proof) {
        for _ in 0..3 {
            assert_eq!(self.users.load(SeqCst), 0);
            thread::yield_now();
        }
    }

    fn content(&self) -> Vec<u8> {
        std::fs::read(&self.file).unwrap()
    }

    fn is_file_open(&self) -> bool {
        let links = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
        links
            .flatten()
            .any(|fd| fd.path().read_link().is_ok_and(|to| to == self.file))
    }
}

#[test]
fn a_lease_that_races_the_request_is_counted_or_refused() {
    check(|sled| {
        for _ in 0..2 {
            sled.spawn(|sled| match sled.consumer.lease(ID) {
                Ok(_lease) => sled.use_disk(),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Releasing),
            });
        }
        let release = sled.expunge();
        assert!(sled.consumer.lease(ID).is_err());
        sled.assert_unused(block_on(release.relinquished()).unwrap());
    });
}

#[test]
fn a_holder_hears_the_request_and_can_pass_its_hold_on() {
    check(|sled| {
        let lease = sled.consumer.lease(ID).unwrap();
        sled.spawn(move |sled| {
            block_on(lease.release_requested());
            let claim =
                file(&lease).unwrap().prepare_claim("zone").unwrap().begin();
            lease.release();
            sled.use_disk();
            let lent = claim.lend("bundler").unwrap();
            sled.spawn(move |sled| {
                sled.use_disk();
                lent.release();
            });
            claim.retract();
        });
        sled.assert_unused(block_on(sled.expunge().relinquished()).unwrap());
    });
}

#[test]
fn a_claim_that_races_the_fence_is_counted_or_refused() {
    check(|sled| {
        let lease = sled.consumer.lease(ID).unwrap();
        let release = sled.expunge();
        sled.spawn(move |sled| {
            match file(&lease).and_then(|f| f.prepare_claim("zone")) {
                Ok(claim) => {
                    sled.use_disk();
                    drop(claim);
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Fenced),
            }
        });
        release.fence();
        sled.assert_unused(block_on(release.relinquished()).unwrap());
    });
}

#[test]
fn a_fence_writes_exactly_the_accepted_bytes_and_closes() {
    check(|sled| {
        let lease = sled.consumer.lease(ID).unwrap();
        let release = sled.expunge();
        let writer = thread::spawn(move || {
            block_on(async {
                let mut accepted = Vec::new();
                let opened =
                    async { file(&lease)?.append().await?.into_owned() };
                if let Ok(mut file) = opened.await {
                    for byte in 0..3 {
                        let written = file.write_u8(byte).await;
                        accepted.extend(written.ok().map(|()| byte));
                    }
                    return (accepted, Some(file));
                }
                (accepted, None)
            })
        });
        release.fence();
        let _proof = block_on(release.relinquished()).unwrap();
        let (content, is_open) = (sled.content(), sled.is_file_open());
        assert!(!is_open);
        assert_eq!(content, writer.join().unwrap().0);
    });
}

#[test]
fn a_dropped_file_is_written_and_closed_before_the_proof() {
    check(|sled| {
        let lease = sled.consumer.lease(ID).unwrap();
        thread::spawn(move || {
            block_on(async {
                let mut file = file(&lease).unwrap().create().await.unwrap();
                file.write_all(b"ab").await.unwrap();
                file.write_all(b"c").await.unwrap();
            });
        });
        let _proof = block_on(sled.expunge().relinquished()).unwrap();
        assert!(!sled.is_file_open());
        assert_eq!(sled.content(), b"abc");
    });
}

#[test]
fn later_operations_see_accepted_bytes() {
    check(|sled| {
        block_on(async {
            let lease = sled.consumer.lease(ID).unwrap();
            let path = file(&lease).unwrap();
            let mut reader = path.open().await.unwrap();
            let mut writer = path.append().await.unwrap();
            writer.write_u8(1).await.unwrap();
            assert_eq!(reader.read_u8().await.unwrap(), 1);
            drop(reader);
            writer.write_u8(2).await.unwrap();
            drop(writer);
            assert_eq!(path.metadata().await.unwrap().len(), 2);
        });
    });
}

#[test]
fn a_cancelled_write_never_lands_on_a_later_one() {
    check(|sled| {
        let lease = sled.consumer.lease(ID).unwrap();
        let path = file(&lease).unwrap();
        let mut cancelled = Box::pin(path.write("cancelled"));
        _ = cancelled.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        drop(cancelled);
        block_on(path.write("later")).unwrap();
        block_on(sled.registry.flush());
        assert_eq!(sled.content(), b"later");
    });
}

#[test]
fn a_proof_and_a_new_adoption_exclude_each_other() {
    check(|sled| {
        let old = sled.consumer.lease(ID).unwrap();
        let release = sled.expunge();
        thread::spawn(move || old.release());
        let owner = sled.spawn(|sled| {
            sled.registry
                .use_only_these_disks(Generation(3), [spec()])
                .unwrap();
            sled.registry.adopt(spec()).unwrap();
            if let Ok(_lease) = sled.consumer.lease(ID) {
                sled.use_disk();
            }
        });
        match block_on(release.relinquished()) {
            Ok(proof) => sled.assert_unused(proof),
            Err(error) => assert_eq!(error, ReleaseError::BackInUse),
        }
        owner.join().unwrap();
        sled.consumer.lease(ID).unwrap().release();
    });
}

#[test]
fn an_old_fence_never_cuts_a_disk_that_has_returned() {
    check(|sled| {
        let old = sled.consumer.lease(ID).unwrap();
        let claim = file(&old).unwrap().prepare_claim("zone").unwrap().begin();
        let release = sled.registry.lose(ID).unwrap();
        let fence = thread::spawn(move || {
            release.fence();
            block_on(release.relinquished()).unwrap_err()
        });
        thread::spawn(move || old.release());
        sled.registry.adopt(spec()).unwrap();
        let new = sled.consumer.lease(ID);
        assert_eq!(fence.join().unwrap(), ReleaseError::BackInUse);
        assert!(new.is_err() || !new.unwrap().is_release_requested());
        assert!(claim.release_request().is_none());
    });
}

#[test]
fn a_file_that_races_a_withdrawal_is_counted_or_refused() {
    check(|sled| {
        let writer = sled.spawn(|sled| {
            block_on(async {
                let lease = sled.consumer.lease(ID)?;
                let file = file(&lease)?.create().await?;
                sled.use_disk();
                file.close().await
            })
        });
        let withdrawal = sled.registry.withdraw_dataset(ID, DatasetName::DEBUG);
        let proof = block_on(withdrawal.unwrap().withdrawn()).unwrap();
        assert!(!sled.is_file_open());
        sled.assert_unused(proof);
        let refusal = writer.join().unwrap().err().map(|error| error.kind());
        assert!(matches!(refusal, None | Some(ErrorKind::Withdrawn)));
    });
}

#[test]
fn a_second_handle_holds_while_the_first_retracts() {
    check(|sled| {
        let root = sled.consumer.location(ID, DatasetName::DEBUG).unwrap();
        let users = [(); 2].map(|()| {
            let root = root.clone();
            sled.spawn(move |sled| {
                if let Ok(claim) = sled.consumer.prepare_claim("zone", &root) {
                    let claim = claim.begin();
                    sled.use_disk();
                    claim.retract();
                }
            })
        });
        sled.assert_unused(block_on(sled.expunge().relinquished()).unwrap());
        users.into_iter().for_each(|user| user.join().unwrap());
    });
}

#[test]
fn a_real_path_that_races_the_fence_is_counted_or_refused() {
    check(|sled| {
        let lease = sled.consumer.lease(ID).unwrap();
        let release = sled.expunge();
        sled.spawn(move |sled| {
            let lent = file(&lease).and_then(|file| {
                file.blocking().with_real_path(|_| sled.use_disk())
            });
            let refusal = lent.err().map(|error| error.kind());
            assert!(matches!(refusal, None | Some(ErrorKind::Fenced)));
        });
        release.fence();
        sled.assert_unused(block_on(release.relinquished()).unwrap());
    });
}

/// Takes a command's hold, with no lease, as for a disk mounted below its path.
fn run_command_over_debug(sled: Sled, disk: Arc<io::Disk>) {
    let what = Use::Command { program: "tar".into() };
    let origin = Origin::here("model".into());
    let places = [disk.root(DatasetName::DEBUG)];
    let hold =
        Hold::take(&disk.gate, Admission::Neighbour, origin, what, &places);
    if let Ok(_hold) = hold {
        sled.use_disk();
    }
}

#[test]
fn a_command_that_races_the_last_holder_is_counted_or_refused() {
    check(|sled| {
        let lease = sled.consumer.lease(ID).unwrap();
        let disk = lease.disk.clone();
        sled.spawn(|sled| run_command_over_debug(sled, disk));
        thread::spawn(move || lease.release());
        sled.assert_unused(block_on(sled.expunge().relinquished()).unwrap());
    });
}

#[test]
fn a_command_that_races_a_nested_withdrawal_is_counted_or_refused() {
    check(|sled| {
        let disk = sled.consumer.lease(ID).unwrap().disk.clone();
        sled.spawn(|sled| run_command_over_debug(sled, disk));
        let bundle = DatasetName::DEBUG.child("bundle").unwrap();
        let withdrawal = sled.registry.withdraw_dataset(ID, bundle).unwrap();
        sled.assert_unused(block_on(withdrawal.withdrawn()).unwrap());
    });
}

#[test]
fn an_import_that_races_new_intent_is_counted_or_refused() {
    check(|sled| {
        sled.registry.fail(ID, "no key").unwrap();
        let owner = sled.spawn(|sled| {
            if let Err(error) = sled.import() {
                assert_eq!(error, FactError::NotWanted(ID));
            }
        });
        sled.assert_unused(block_on(sled.expunge().relinquished()).unwrap());
        owner.join().unwrap();
        assert!(sled.consumer.lease(ID).is_err());
    });
}

#[test]
fn an_export_and_an_import_exclude_each_other() {
    check(|sled| {
        let release = sled.registry.fail(ID, "no key").unwrap();
        let owner = sled.spawn(|sled| {
            sled.import()?;
            sled.use_disk();
            Ok(())
        });
        let exported = block_on(async {
            let sled = sled.clone();
            let export = async move |proof: &Relinquished| {
                sled.assert_unused(proof);
                Ok::<_, ()>(())
            };
            release.relinquished().await?.export(export).await
        });
        let imported = owner.join().unwrap();
        let state = sled.registry.disk_status(ID).unwrap().state;
        match imported {
            Ok(()) => assert_eq!(state, DiskState::Managed),
            Err(refusal) => {
                assert_eq!(FactError::BeingTornDown(ID), refusal);
                assert_eq!(exported, Ok(Ok(())));
                assert!(matches!(state, DiskState::Exported { .. }));
            }
        }
    });
}
