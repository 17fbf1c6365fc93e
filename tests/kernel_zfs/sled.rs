//! A sled of real pools with production's settings, and what the tests ask of
//! it.

use std::process::{Child, Command};
use std::time::{Duration, Instant};

use disk_lease::testing::TestSled;
use disk_lease::{
    DatasetName, DiskId, DiskState, DiskStatus, Holder, Lease, LeasedPath,
    RegistryConfig, Release, Relinquished,
};
use slog::{Discard, Logger, o};

use crate::guest::{self, Device};
use crate::pool::Pool;

/// How long to wait for something that should take seconds at most.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// The one setting that is not production's. It is shorter than the wait in
/// [`assert_no_proof`], so a disk that could be stuck is stuck after that.
const STUCK_AFTER: Duration = Duration::from_secs(2);

/// A sled with `N` managed pools. As with [`guest::enter`], `None` means that
/// the test has passed in the guest.
pub async fn boot<const N: usize>() -> Option<(TestSled, [Pool; N])> {
    if guest::enter() { Some(create().await) } else { None }
}

/// The same, for a test that is already in the guest.
pub async fn create<const N: usize>() -> (TestSled, [Pool; N]) {
    let log = Logger::root(Discard, o!());
    let config =
        RegistryConfig { stuck_after: STUCK_AFTER, ..Default::default() };
    let sled = TestSled::with_config(N, &log, |c| *c = config).await;
    let pools = std::array::from_fn(|n| {
        Pool::create(&sled, sled.disk_ids()[n], Device(n as u8))
    });
    // The test sled offered them before the pools existed, and a repeated offer
    // would not wait for the mount table.
    let ids = sled.disk_ids().to_vec();
    for &id in &ids {
        sled.registry().withdraw_dataset(id, DatasetName::DEBUG).unwrap();
    }
    sled.registry().offer_datasets(ids, [DatasetName::DEBUG]).await.unwrap();
    (sled, pools)
}

/// The name of a dataset inside the debug dataset.
pub fn nested() -> DatasetName {
    DatasetName::DEBUG.child("nested").unwrap()
}

pub fn lease(sled: &TestSled, id: DiskId) -> Lease {
    sled.registry().consumer("test").lease(id).unwrap()
}

/// A path in the debug dataset.
pub fn path(lease: &Lease, path: impl AsRef<str>) -> LeasedPath<'_> {
    lease.disk().dataset(DatasetName::DEBUG).unwrap().join(path).unwrap()
}

pub fn status(sled: &TestSled, id: DiskId) -> DiskStatus {
    sled.registry().disk_status(id).unwrap()
}

pub async fn proof(release: &Release) -> Relinquished {
    let proof = release.relinquished_within(PATIENCE).await;
    proof.unwrap_or_else(|error| panic!("no proof: {error}"))
}

/// Waits long enough for the audit to repeat.
pub async fn assert_no_proof(release: &Release) {
    let proof = release.relinquished_within(Duration::from_secs(3)).await;
    assert!(proof.is_err(), "a false proof");
}

/// Panics at a holder that is not an outside process.
pub fn pids(holders: Vec<Holder>) -> Vec<u32> {
    let pid = |holder| match holder {
        Holder::Process { pid, .. } => pid,
        other => panic!("held by {other}"),
    };
    holders.into_iter().map(pid).collect()
}

pub async fn assert_held_by(release: &Release, child: &Child) {
    assert_no_proof(release).await;
    let is_named = || pids(release.blockers().holders) == [child.id()];
    until("the release names exactly it", is_named).await;
}

/// Checks that the disk drains, and that its pool exports at the first try.
pub async fn export(sled: &TestSled, release: &Release, pool: &Pool) {
    let (id, pool) = (pool.id, pool.clone());
    let proof = proof(release).await;
    proof.export(async move |_| pool.try_export()).await.unwrap().unwrap();
    assert!(is_exported(sled, id));
}

pub fn is_exported(sled: &TestSled, id: DiskId) -> bool {
    matches!(status(sled, id).state, DiskState::Exported { .. })
}

pub fn is_stuck(sled: &TestSled, id: DiskId) -> bool {
    matches!(status(sled, id).state, DiskState::Stuck { .. })
}

pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Starts a process that knows nothing of leases, and only sleeps.
pub fn outsider(configure: impl FnOnce(&mut Command) -> &mut Command) -> Child {
    configure(Command::new("sleep").arg("3600")).spawn().unwrap()
}

pub fn end(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Returns once a process is waiting in the kernel, within `function`.
pub async fn until_blocked_in(function: &str, child: &Child) {
    let stack = format!("/proc/{}/stack", child.id());
    let stack = || std::fs::read_to_string(&stack).unwrap();
    let what = format!("a process blocks in {function}");
    until(&what, || stack().contains(function)).await;
}
