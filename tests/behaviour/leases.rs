//! Taking, lending and letting go of leases.

use std::future::{pending, ready};
use std::pin::pin;
use std::time::Duration;

use camino::Utf8PathBuf;
use disk_lease::testing::TestSled;
use disk_lease::{
    Consumer, Dataset, DatasetName, DiskId, ErrorKind, Holder, Lease,
    LeasedFile, LeasedPath, ManagedDisk, Release, ReleaseError, Relinquished,
};
use futures::{FutureExt, poll};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

/// Outside code is written against these names and types.
#[tokio::test]
async fn the_chain_runs_from_a_lease_to_a_proof() -> TestResult {
    let sled = TestSled::new(2).await;
    let id: DiskId = sled.disk_ids()[0];
    let consumer: Consumer = sled.registry().consumer("support-bundles");

    let lease: Lease = consumer.lease(id)?;
    {
        let disk: ManagedDisk<'_> = lease.disk();
        let debug: Dataset<'_> = disk.dataset(DatasetName::DEBUG)?;
        let path: LeasedPath<'_> = debug.join("bundle.zip")?;
        path.write(b"bytes").await?;
        let bytes: Vec<u8> = path.read().await?;
        let mut file = path.create().await?;
        file.write_all(&bytes).await?;
        file.close().await?;
        let mut file: LeasedFile<'_, _> = path.open().await?;
        assert_eq!(file.read_u8().await?, b'b');
    }
    let release: Release = sled.expunge(id).await;
    lease.release_requested().await;
    lease.release();
    let proof: Relinquished = soon(release.relinquished()).await?;

    let dir: Utf8PathBuf = sled.dataset_dir(id, DatasetName::DEBUG);
    assert_eq!(std::fs::read(dir.join("bundle.zip"))?, b"bytes");
    assert_eq!((proof.disk_id(), proof.pool()), (id, sled.spec(id).pool()));
    Ok(())
}

#[tokio::test]
async fn a_draining_disk_serves_its_holders_and_nobody_new() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("instances"), rig.lease_other());
    {
        let mut requested = pin!(lease.release_requested());
        assert!(poll!(&mut requested).is_pending());
        assert!(!lease.is_release_requested());
        rig.expunge().await;
        assert!(poll!(requested).is_ready());
    }
    assert!(lease.is_release_requested() && !other.is_release_requested());
    let release = rig.registry().release(rig.id).unwrap();
    let late = rig.registry().consumer("late");
    assert_eq!(kind(late.lease(rig.id)), ErrorKind::Releasing);

    path(&lease, "log").write("last words").await?;
    let lent = lease.lend("zone-bundles")?;
    assert_eq!(held_by(&release), ["instances: lease", "zone-bundles: lease"]);
    lease.release();
    assert!(lent.is_release_requested());
    assert_eq!(path(&lent, "log").read().await?, b"last words");
    assert_eq!(held_by(&release), ["zone-bundles: lease"]);
    drop(lent);
    assert!(is_relinquished(&release));
    assert_eq!(kind(late.lease(rig.id)), ErrorKind::Releasing);
    Ok(())
}

#[tokio::test]
async fn both_sides_are_woken() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let holder = tokio::spawn(async move { lease.release_requested().await });
    tokio::task::yield_now().await;
    drop(soon(rig.expunge().await.relinquished()).await?);
    let request = holder.await?.to_string();
    assert_eq!(
        request,
        format!("disk {} is leaving (expunged at generation 2)", rig.id)
    );
    Ok(())
}

#[tokio::test]
async fn work_runs_until_release_is_requested() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    assert_eq!(lease.run_until_release_requested(ready(7)).await?, 7);
    let mut endless = pin!(lease.run_until_release_requested(pending::<()>()));
    assert!(poll!(&mut endless).is_pending());
    rig.expunge().await;
    assert_eq!(kind(endless.now_or_never().unwrap()), ErrorKind::Releasing);
    let late = lease.run_until_release_requested(ready(7)).await;
    assert_eq!(kind(late), ErrorKind::Releasing);
    Ok(())
}

#[test]
fn no_lease_is_granted_behind_a_proof() {
    for _ in 0..200 {
        let owner = Owner::managing(&[1]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok(_lease) = owner.consumer.lease(id(1)) {
                    assert_ne!(owner.state(1), "relinquished");
                }
            });
            owner.want(2, &[]);
        });
        assert_eq!(owner.state(1), "relinquished");
    }
}

#[test]
fn a_refusal_says_why_by_id_and_by_pool() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let held = owner.consumer.lease_pool(pool(2))?;
    assert_eq!((held.disk_id(), held.disk().pool()), (id(2), pool(2)));
    owner.want(2, &[3]);
    for (disk, expected) in [
        (1, ErrorKind::Releasing),
        (2, ErrorKind::Releasing),
        (3, ErrorKind::Pending),
        (4, ErrorKind::UnknownDisk),
    ] {
        assert_eq!(kind(owner.consumer.lease(id(disk))), expected);
        assert_eq!(kind(owner.consumer.lease_pool(pool(disk))), expected);
    }
    Ok(())
}

#[test]
fn any_and_each_choose_among_managed_disks_with_the_dataset() -> TestResult {
    let owner = Owner::managing(&[1, 2, 3, 4]);
    assert_eq!(kind(owner.consumer.lease_any(DEBUG)), ErrorKind::NotOffered);
    for disk in [4, 1, 3] {
        owner.offer(id(disk), DEBUG)?;
    }
    let _draining = owner.consumer.lease(id(3))?;
    owner.want(2, &[1, 2, 4]);

    let all = owner.consumer.lease_each(DEBUG);
    let all: Vec<_> = all.map(|lease| lease.disk_id()).collect();
    assert_eq!(all, [id(1), id(4)]);
    let any = || owner.consumer.lease_any(DEBUG).unwrap().disk_id();
    let mut two = [any(), any()];
    two.sort();
    assert_eq!(two, *all);
    let without = owner.consumer.lease(id(2))?;
    assert_eq!(kind(without.disk().dataset(DEBUG)), ErrorKind::NotOffered);
    Ok(())
}

#[tokio::test]
async fn lease_any_takes_disks_in_turn_for_each_dataset() {
    let rig = Rig::new().await;
    let consumer = rig.registry().consumer("test");
    let any = |dataset| consumer.lease_any(dataset).unwrap().disk_id();
    let (first, second) = ([DEBUG, ZONE].map(any), [DEBUG, ZONE].map(any));
    assert_ne!(first[0], second[0]);
    assert_ne!(first[1], second[1]);
}

#[test]
fn a_watch_follows_the_disks_that_offer_a_dataset() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    owner.offer(id(2), DEBUG)?;
    let mut watch = owner.consumer.watch(DEBUG);
    assert_eq!(watch.disks(), [id(2)]);
    let mut changed = || watch.changed().now_or_never();

    owner.offer(id(1), ZONE)?;
    assert_eq!(changed(), None);
    owner.offer(id(1), DEBUG)?;
    assert_eq!(changed(), Some(vec![id(1), id(2)]));
    owner.want(2, &[1]);
    assert_eq!(changed(), Some(vec![id(1)]));

    // A disk that left and came back may have changed, claims or not.
    let _zone = owner.claim(1, "zone")?;
    for _ in 0..2 {
        owner.registry.lose(id(1))?;
        owner.registry.adopt(u2(1))?;
        assert_eq!(changed(), Some(vec![id(1)]));
    }
    owner.registry.withdraw_dataset(id(1), DEBUG)?;
    assert_eq!(changed(), Some(vec![]));
    Ok(())
}

#[tokio::test]
async fn a_timeout_names_a_leak_with_its_purpose_site_and_age() -> TestResult {
    let rig = Rig::new().await;
    let consumer = rig.registry().consumer("leaky");
    let (lease, line) = (consumer.lease(rig.id)?, line!());
    let lease = lease.with_purpose("collecting");
    let file = path(&lease, "file");
    let location = file.location();
    std::mem::forget(file.create().await?);
    lease.release();

    let (release, wait) = (rig.expunge().await, Duration::from_millis(5));
    let timed_out = release.relinquished_within(wait).await.unwrap_err();
    let ReleaseError::TimedOut(blockers) = &timed_out else {
        panic!("{timed_out}")
    };
    assert_eq!(describe(&blockers.holders), ["leaky: released, file file"]);
    let Holder::Lease { purpose, call_site, age, open_files, .. } =
        &blockers.holders[0]
    else {
        unreachable!()
    };
    assert_eq!(purpose.as_deref(), Some("collecting"));
    assert!(call_site.starts_with(&format!("{}:{line}:", file!())));
    assert!(*age >= wait);
    assert_eq!(*open_files, [location]);
    assert!(timed_out.to_string().contains("held by leaky: released lease"));
    let converted = std::io::Error::from(timed_out);
    assert_eq!(converted.kind(), std::io::ErrorKind::TimedOut);
    release.fence();
    Ok(())
}

#[tokio::test]
async fn every_way_of_holding_records_the_callers_site() -> TestResult {
    let rig = Rig::new().await;
    let consumer = rig.registry().consumer("test");
    let lease = consumer.lease_pool(rig.sled.spec(rig.id).pool())?;
    let file = path(&lease, "file");
    let claim = consumer.prepare_claim("a", &file.location())?.begin();
    let (pool, leases) =
        (lease.disk().pool(), [(); 5].map(|()| consumer.leases()));
    leases[0].disk(rig.id)?;
    leases[1].path(&file.location())?;
    leases[2].datasets(DEBUG);
    leases[3].locate(&rig.dir).await?;
    leases[4].locate_dataset(&format!("{pool}/{DEBUG}"))?;
    let (_unpark, parked) = std::sync::mpsc::channel::<()>();
    let _held = (
        Vec::from_iter(consumer.lease_each(DEBUG)),
        [consumer.lease_any(DEBUG)?, consumer.lease_any(DEBUG)?],
        [consumer.prepare_zone_claim("b")?, consumer.prepare_zone_claim("b")?],
        lease.lend("lent")?,
        file.prepare_claim("c")?,
        lease
            .disk()
            .dataset(ZONE)?
            .root()
            .prepare_claim("d")?
            .with_volume(&file.location())?,
        lease.disk().command("true").spawn(),
        claim.lend("lent")?,
        file.create().await?.into_owned()?,
        file.spawn_blocking(move |_| parked.recv()),
    );
    let holders = rig.registry().disk_status(rig.id).unwrap().holders;
    assert_eq!(holders.len(), 18);
    for holder in holders {
        assert!(holder.to_string().contains(file!()), "{holder}");
    }
    Ok(())
}

#[tokio::test]
async fn a_consumer_knows_its_name() {
    assert_eq!(Rig::new().await.registry().consumer("probes").name(), "probes");
}

#[test]
fn a_lent_lease_keeps_its_lenders_purpose() -> TestResult {
    let owner = Owner::managing(&[1]);
    let lease = owner.consumer.lease(id(1))?.with_purpose("last logs");
    let _lent = lease.lend("bundler")?;
    lease.release();
    assert!(owner.status(1).holders[0].to_string().contains("last logs"));
    Ok(())
}
