//! Leases, claims, inventory, proofs and the audit.

use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use disk_lease::testing::TestSled;
use disk_lease::{Audit, DatasetName};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::harness::{RUNTIME, is_selected, median, row};
use crate::sled::MountedSled;

pub fn run(sled: &MountedSled) {
    leases();
    if is_selected("last holder to proof") {
        println!(
            "| last holder to proof | {:.1?} |",
            RUNTIME.block_on(time_to_proof())
        );
    }
    if is_selected(AUDIT) {
        audit(sled).unwrap();
    }
}

fn leases() {
    let sled = RUNTIME.block_on(TestSled::new(10));
    let (consumer, id) =
        (sled.registry().consumer("bench"), sled.disk_ids()[0]);
    let (tracker, token) = (TaskTracker::new(), CancellationToken::new());
    for threads in [1, 2] {
        let on_threads = |times, work: &(dyn Fn() + Sync)| {
            std::thread::scope(|scope| {
                for _ in 0..threads {
                    scope.spawn(|| (0..times).for_each(|_| work()));
                }
            });
        };
        row(
            &format!("take and drop a lease on {threads} thread(s)"),
            200_000,
            &[
                ("leased", &|times| {
                    on_threads(times, &|| drop(consumer.lease(id).unwrap()))
                }),
                ("tokens", &|times| {
                    on_threads(times, &|| {
                        drop((tracker.token(), token.child_token()))
                    });
                }),
            ],
        );
    }

    let lease = consumer.lease(id).unwrap();
    let debug = lease.disk().dataset(DatasetName::DEBUG).unwrap();
    row(
        "disk() and dataset()",
        100_000,
        &[here!("leased", lease.disk().dataset(DatasetName::DEBUG)?)],
    );
    let mut held = 0;
    for claims in [10, 100_000] {
        (held..claims).for_each(|key| {
            drop(debug.root().prepare_claim(key.to_string()).unwrap().begin())
        });
        held = claims;
        row(
            &format!("claim and retract among {claims} claims"),
            10_000,
            &[here!(
                "leased",
                debug
                    .root()
                    .prepare_claim("zone")
                    .map(|claim| claim.begin().retract())?
            )],
        );
        row(
            &format!("inventory of 10 disks and {claims} claims"),
            100_000 / claims,
            &[here!("leased", sled.registry().inventory())],
        );
    }
}

/// From a drop on one thread to a task that has been asleep waking on another.
async fn time_to_proof() -> Duration {
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let sled =
        TestSled::with_config(1, &log, |config| config.audit = Audit::Off)
            .await;
    let (id, mut samples) = (sled.disk_ids()[0], Vec::new());
    for _ in 0..200 {
        let lease = sled.registry().consumer("bench").lease(id).unwrap();
        let release = sled.expunge(id).await;
        let waiter = tokio::spawn(async move {
            release.relinquished().await.map(|_proof| Instant::now()).unwrap()
        });
        tokio::time::sleep(Duration::from_millis(1)).await;
        let dropped = Instant::now();
        lease.release();
        samples.push(waiter.await.unwrap() - dropped);
        sled.restore(id).await;
    }
    median(samples)
}

const AUDIT: &str = "audit 20,000 descriptors in 200 processes";

fn audit(sled: &MountedSled) -> io::Result<()> {
    let (registry, dataset) = (sled.sled.registry(), &sled.archive);
    let bystanders: Vec<_> =
        (0..200).map(|_| bystander(&sled.sled)).collect::<io::Result<_>>()?;
    let (disk, name) = (dataset.location.disk(), dataset.location.dataset());
    let withdraw = || {
        let proof = registry.withdraw_dataset(disk, name.clone())?;
        drop(RUNTIME.block_on(proof.withdrawn())?);
        io::Result::Ok(
            RUNTIME.block_on(registry.offer_dataset(disk, name.clone()))?,
        )
    };
    let fuser = || Command::new("fuser").arg("-m").arg(&dataset.real).output();
    row(AUDIT, 1, &[here!("leased", withdraw()?), here!("fuser -m", fuser()?)]);
    bystanders.into_iter().try_for_each(|mut child| child.wait().map(drop))
}

/// A process with 100 descriptors, which exits when its input is closed.
fn bystander(sled: &TestSled) -> io::Result<Child> {
    let file = sled.root().join("bystander");
    std::fs::write(&file, "")?;
    let mut child = Command::new("bash")
        .args([
            "-c",
            r#"for _ in {1..97}; do exec {fd}<"$0"; done; echo; exec cat"#,
        ])
        .arg(file)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    child.stdout.take().unwrap().read_exact(&mut [0])?;
    Ok(child)
}
