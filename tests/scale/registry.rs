//! Many disks, many leases, many destroys and many adoptions.

use std::io;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::testing::TestSled;
use disk_lease::{
    Audit, DatasetName, DiskId, DiskIdentity, DiskSpec, DiskState, Generation,
    PoolName, Registry, RegistryConfig,
};
use futures::future::join_all;
use rustix::time::{ClockId, clock_gettime};
use slog::{Discard, Logger, o};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::process::{Usage, report, until};
use crate::{Laps, debug_root, passed_elsewhere};

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn a_hundred_disks() {
    const DISKS: usize = 100;
    const FILES: usize = 100;
    if passed_elsewhere() {
        return;
    }
    // The first registry starts the one thread that lasts.
    TestSled::new(0).await;
    let (before, mut laps) = (Usage::now(), Laps::start());
    let sled = TestSled::new(DISKS).await;
    laps.end("adopt");
    let idle = Usage::now();
    assert_eq!(idle.threads, before.threads);
    assert_eq!(idle.descriptors, before.descriptors);

    let leases =
        sled.registry().consumer("test").lease_each(DatasetName::DEBUG);
    let leases = Vec::from_iter(leases);
    assert_eq!(leases.len(), DISKS);
    join_all(leases.iter().map(|lease| async move {
        let (root, content) = (debug_root(lease), lease.disk_id().to_string());
        let files = (0..FILES).map(|n| root.join(n.to_string()).unwrap());
        let files: Vec<_> = files.collect();
        let writes = join_all(files.iter().map(|f| f.write(&content))).await;
        writes.into_iter().for_each(Result::unwrap);
        for read in join_all(files.iter().map(|f| f.read_to_string())).await {
            assert_eq!(read.unwrap(), content);
        }
    }))
    .await;
    laps.end("write and read 100 files on each");
    let busy = Usage::now();
    assert!(busy.threads <= before.threads + 16 * DISKS as u64, "{busy}");

    let releases = sled.registry().use_only_these_disks(Generation(2), []);
    let releases = releases.unwrap();
    assert_eq!(releases.len(), DISKS);
    drop(leases);
    for release in releases {
        drop(release.relinquished().await.unwrap());
    }
    laps.end("release and audit all");
    let after = settled(before).await;
    report(format!("{laps}; busy: {busy}; after: {after}"));
}

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn a_hundred_thousand_live_leases() {
    if passed_elsewhere() {
        return;
    }
    for count in [10_000, 100_000] {
        live_leases(count).await;
    }
}

/// Each is in a task that waits to be asked, while the owner watches them go.
async fn live_leases(count: usize) {
    let sled = TestSled::new(1).await;
    let (id, consumer) = (sled.disk_ids()[0], sled.registry().consumer("test"));
    let (before, mut laps) = (Usage::now(), Laps::start());
    let mut tasks = JoinSet::new();
    let (waiting, mut all_waiting) = tokio::sync::mpsc::channel::<()>(1);
    for _ in 0..count {
        let (lease, waiting) = (consumer.lease(id).unwrap(), waiting.clone());
        tasks.spawn(async move {
            drop(waiting);
            lease.release_requested().await;
            debug_root(&lease).metadata().await.unwrap();
        });
    }
    drop(waiting);
    all_waiting.recv().await;
    laps.end("take");
    let live = Usage::now();
    assert!(live.threads <= before.threads, "{live}");
    assert!(live.descriptors <= before.descriptors, "{live}");

    assert_eq!(sled.registry().inventory().disks[0].holders.len(), count);
    laps.end("inventory");
    drop(sled.expunge(id).await.relinquished().await.unwrap());
    laps.end("ask, one operation each and release");
    assert_eq!(tasks.join_all().await.len(), count);
    report(format!("{count} leases: {laps}; live: {live}"));
}

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn thousands_of_audited_destroys_at_once() {
    destroys_cost_in_proportion(Audit::Native).await;
}

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn thousands_of_unaudited_destroys_at_once() {
    destroys_cost_in_proportion(Audit::Off).await;
}

/// Three times the destroys take three times the CPU if the cost is linear, and
/// nine times if it is quadratic. Load on the machine only adds to a run's cost,
/// so the least of several runs counts.
async fn destroys_cost_in_proportion(audit: Audit) {
    if passed_elsewhere() {
        return;
    }
    let log = Logger::root(Discard, o!());
    let sled = TestSled::with_config(1, &log, |c| c.audit = audit).await;
    let (mut names, mut costs) = (Vec::new(), [Duration::MAX; 2]);
    for (count, least) in [1000, 3000].into_iter().zip(&mut costs) {
        for n in names.len()..count {
            let name = DatasetName::DEBUG.child(n.to_string()).unwrap();
            sled.create_dataset(sled.disk_ids()[0], name.clone());
            names.push(name);
        }
        for _ in 0..5 {
            *least = cpu_to_destroy(&sled, &names).await.min(*least);
        }
    }
    let [few, many] = costs;
    let ratio = many.div_duration_f64(few);
    report(format!(
        "CPU for 1,000: {few:.1?}; for 3,000: {many:.1?}, or {ratio:.1} times"
    ));
    assert!(ratio < 5.0);
}

/// The closures leave the datasets in place, so only the registry is measured.
async fn cpu_to_destroy(sled: &TestSled, names: &[DatasetName]) -> Duration {
    let (id, before) = (sled.disk_ids()[0], cpu_time());
    let mut tasks = JoinSet::new();
    for name in names {
        let (registry, name) = (sled.registry().clone(), name.clone());
        tasks.spawn(async move {
            let (patience, destroy) =
                (Duration::from_secs(600), async |_: &_| io::Result::Ok(()));
            let destroyed =
                registry.destroy_dataset(id, name, patience, destroy);
            destroyed.await.unwrap().unwrap();
        });
    }
    tasks.join_all().await;
    cpu_time() - before
}

/// The CPU time of all of this process's threads.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

#[derive(Clone, Copy)]
enum Cycle {
    SameDisk,
    /// The registry keeps a bounded history of these.
    NewDisks,
}

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn a_hundred_thousand_cycles_of_one_disk() {
    cycles(100_000, Cycle::SameDisk, Audit::Off).await;
}

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn a_hundred_thousand_cycles_of_new_disks() {
    cycles(100_000, Cycle::NewDisks, Audit::Off).await;
}

/// Fewer, because each audit inspects every process on the machine.
#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn a_thousand_audited_cycles() {
    cycles(1000, Cycle::SameDisk, Audit::Native).await;
}

async fn cycles(count: u64, cycle: Cycle, audit: Audit) {
    /// Over 80,000 cycles, less than the smallest allocation in each.
    const SLACK_KIB: u64 = 1024;
    if passed_elsewhere() {
        return;
    }
    let log = Logger::root(Discard, o!());
    let temporary = camino_tempfile::tempdir().unwrap();
    let (root, require_mounts) = (temporary.path().to_owned(), false);
    let config =
        RegistryConfig { root, require_mounts, audit, ..Default::default() };
    let (registry, recovery) = Registry::new(&log, config).unwrap();
    recovery.finish();
    let (root, mut disk) = (temporary.path(), new_disk());
    let mut dir = pool_directory(root, &disk);
    std::fs::create_dir_all(dir.join(DatasetName::DEBUG.as_str())).unwrap();
    let (before, mut laps) = (Usage::now(), Laps::start());
    let mut samples = Vec::new();
    for n in 1..=count {
        registry
            .use_only_these_disks(Generation(2 * n), [disk.clone()])
            .unwrap();
        let import = registry.import(disk.clone(), async || io::Result::Ok(()));
        import.await.unwrap().unwrap();
        registry.offer_dataset(disk.id(), DatasetName::DEBUG).await.unwrap();
        use_and_release(&registry, disk.id(), Generation(2 * n + 1)).await;
        if let Cycle::NewDisks = cycle {
            disk = new_disk();
            let old = std::mem::replace(&mut dir, pool_directory(root, &disk));
            std::fs::rename(old, &dir).unwrap();
        }
        if n.is_multiple_of(count / 5) {
            laps.end(&format!("to {n}"));
            samples.push(settled(before).await);
        }
    }
    let file = dir.join(DatasetName::DEBUG.as_str()).join("file");
    assert_eq!(file.metadata().unwrap().len(), count);
    let (warm, last) = (samples[0], samples[4]);
    report(format!(
        "{laps}; after the first fifth: {warm}; at the end: {last}"
    ));
    assert!(last.resident_kib <= warm.resident_kib + SLACK_KIB);
}

async fn use_and_release(registry: &Registry, id: DiskId, next: Generation) {
    let lease = registry.consumer("test").lease(id).unwrap();
    let root = debug_root(&lease);
    root.prepare_claim("key").unwrap().begin().retract();
    let mut file = root.join("file").unwrap().append().await.unwrap();
    file.write_all(b"x").await.unwrap();
    drop(file);
    let releases = registry.use_only_these_disks(next, []).unwrap();
    lease.release();
    drop(releases[0].relinquished().await.unwrap());
    let state = registry.disk_status(id).unwrap().state;
    assert!(matches!(state, DiskState::Relinquished { .. }));
}

fn pool_directory(root: &Utf8Path, disk: &DiskSpec) -> Utf8PathBuf {
    let PoolName::External(id) = disk.pool() else { panic!("not a U.2") };
    root.join(format!("pool/ext/{id}"))
}

fn new_disk() -> DiskSpec {
    let (id, serial) = (DiskId(Uuid::new_v4()), Uuid::new_v4().to_string());
    let identity =
        DiskIdentity { vendor: "v".into(), model: "m".into(), serial };
    DiskSpec::u2(id, Uuid::new_v4(), identity)
}

/// The usage once threads and descriptors are back to what they were `before`.
async fn settled(before: Usage) -> Usage {
    until("threads and descriptors are given back", || {
        let now = Usage::now();
        now.threads <= before.threads && now.descriptors <= before.descriptors
    })
    .await;
    Usage::now()
}
