//! Claims, which stand for what the kernel or another program keeps.

use std::pin::pin;

use disk_lease::{Claim, DatasetName, ErrorKind, Holder, Location};
use futures::{FutureExt, poll};

use crate::support::*;

#[tokio::test]
async fn a_claims_path_is_where_its_dataset_is_mounted() -> TestResult {
    let rig = Rig::new().await;
    let (zones, pools) = (rig.registry().consumer("zones"), rig.sled.pools());
    let at = |name: DatasetName| rig.sled.location(rig.id, name);
    let (away, away_root) =
        (rig.sled.root().join("away"), at(ZONE.child("oxz_away")?));
    pools.create_at(&away_root.zfs_name(), &away)?;
    let zone_dir = rig.sled.dataset_dir(rig.id, ZONE);
    for (location, real) in [
        (at(DEBUG), rig.dir.clone()),
        (at(DEBUG).join("x/y")?, rig.dir.join("x/y")),
        (at(DEBUG).in_snapshot("s")?, rig.dir.join(".zfs/snapshot/s")),
        (at(ZONE.child("oxz_new")?), zone_dir.join("oxz_new")),
        (away_root, away),
    ] {
        let claim = zones.prepare_claim("key", &location)?.begin();
        assert_eq!(claim.path().await?, real);
        claim.retract();
    }
    assert!(names_in(&rig.dir).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_claims_path_is_never_a_guess() -> TestResult {
    let rig = Rig::new().await;
    let zones = rig.registry().consumer("zones");
    let at = |name: DatasetName| rig.sled.location(rig.id, name);
    rig.sled.pools().unmount(&at(ZONE).zfs_name())?;
    let unoffered = rig.sled.create_dataset(rig.id, "unoffered".parse()?);
    for (location, expected) in [
        (at(DatasetName::LOCAL_STORAGE.child("zvol")?), ErrorKind::NotMounted),
        (at(ZONE), ErrorKind::NotMounted),
        (at(ZONE.child("oxz_new")?), ErrorKind::NotMounted),
        (unoffered, ErrorKind::NotOffered),
    ] {
        let claim = zones.prepare_claim("key", &location)?.begin();
        assert_eq!(kind(claim.path().await), expected, "{location}");
        claim.retract();
    }
    Ok(())
}

#[test]
fn a_zones_root_goes_on_each_disk_that_can_take_it_in_turn() -> TestResult {
    let owner = Owner::managing(&[1, 2, 3, 4]);
    let choose = || owner.consumer.prepare_zone_claim("oxz_a");
    assert_eq!(kind(choose()), ErrorKind::NotOffered);
    (1..=4).try_for_each(|disk| owner.offer(id(disk), ZONE))?;
    let _leaving = owner.consumer.lease(id(2))?;
    owner.want(2, &[1, 3, 4]);
    owner.registry.withdraw_dataset(id(3), ZONE.child("oxz_a")?)?;
    for disk in [1, 4, 1] {
        let claim = choose()?.begin();
        let root = owner.consumer.location(id(disk), ZONE.child("oxz_a")?)?;
        assert_eq!((claim.key(), claim.location()), ("oxz_a", root));
        claim.retract();
    }
    assert_eq!(
        kind(owner.consumer.prepare_zone_claim("..")),
        ErrorKind::InvalidName
    );
    Ok(())
}

#[test]
fn a_zone_that_is_tried_again_keeps_the_disk_of_its_claim() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    (1..=2).try_for_each(|disk| owner.offer(id(disk), ZONE))?;
    let start =
        || owner.consumer.prepare_zone_claim("oxz_a").map(|p| p.begin());
    let (failed, retry) = (start()?, start()?);
    assert!(failed != retry && retry == retry.clone());
    assert_eq!([&failed, &retry].map(|c| c.location().disk()), [id(1); 2]);

    retry.retract();
    owner.want(2, &[2]);
    assert_eq!(kind(start()), ErrorKind::Releasing);
    failed.retract();
    assert_eq!(start()?.location().disk(), id(2));
    Ok(())
}

#[tokio::test]
async fn a_claim_outlasts_its_handle_and_a_panic() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("zones");
    drop(path(&lease, "a").prepare_claim("dropped")?.begin());
    let panicked = std::thread::spawn(move || {
        let _claim =
            path(&lease, "b").prepare_claim("panicked").unwrap().begin();
        std::panic::resume_unwind(Box::new(()))
    });
    assert!(panicked.join().is_err());
    let release = rig.expunge().await;
    let held = ["zones: claim dropped", "zones: claim panicked"];
    assert_eq!(held_by(&release), held);

    let zones = rig.registry().consumer("zones");
    zones.claims().remove(0).retract();
    assert_eq!(held_by(&release), held[1..]);
    zones.claims().remove(0).retract();
    assert!(is_relinquished(&release));
    Ok(())
}

#[test]
fn a_consumer_lists_only_its_own_claims() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let location = owner.claim(1, "key")?.location();
    _ = (owner.claim(1, "keys")?, owner.claim(2, "a")?);
    for neighbour in ["tes", "testy"] {
        _ = owner
            .registry
            .consumer(neighbour)
            .prepare_claim("key", &location)?
            .begin();
    }
    let claims = owner.consumer.claims();
    let listed =
        Vec::from_iter(claims.iter().map(|c| (c.location().disk(), c.key())));
    assert_eq!(listed, [(id(2), "a"), (id(1), "key"), (id(1), "keys")]);
    Ok(())
}

#[test]
fn a_handle_holds_the_disk_whoever_retracted_its_claim() -> TestResult {
    let owner = Owner::managing(&[1]);
    let claim = owner.claim(1, "key")?;
    let release = owner.want(2, &[]).remove(0);
    owner.consumer.claims().remove(0).retract();
    assert!(owner.consumer.claims().is_empty());
    assert_eq!(held_by(&release), ["test: claim key"]);
    drop(claim);
    assert!(is_relinquished(&release));
    Ok(())
}

#[test]
fn retracting_never_ends_a_claim_that_began_later() -> TestResult {
    let owner = Owner::managing(&[1]);
    let old = owner.claim(1, "key")?;
    drop(owner.claim(1, "key")?);
    old.retract();
    assert_eq!(held_by(&owner.want(2, &[])[0]), ["test: claim key"]);
    Ok(())
}

#[test]
fn a_start_that_fails_for_ever_does_not_pile_up_claims() -> TestResult {
    let owner = Owner::managing(&[1]);
    let running = [owner.claim(1, "key")?, owner.claim(1, "key")?];
    for _ in 0..100 {
        drop(owner.claim(1, "key")?);
    }
    running.into_iter().for_each(Claim::retract);
    assert_eq!(owner.status(1).holders.len(), 2);
    Ok(())
}

#[test]
fn a_zone_takes_all_of_its_parts_or_none() -> TestResult {
    let owner = Owner::managing(&[1, 2, 3]);
    let at = |disk, name: &str| {
        Location::new(id(disk), pool(disk), name.parse().unwrap())
    };
    owner.registry.withdraw_dataset(id(2), "gone".parse()?)?;
    let _leaving = owner.consumer.lease(id(3))?;
    owner.want(2, &[1, 2]);
    let take = |last: Location| {
        let claim = owner.consumer.prepare_claim("vm", &at(1, "root"))?;
        claim.with_volume(&at(2, "vol"))?.with_volume(&last)
    };
    let holders = || [1, 2].map(|n| owner.status(n).holders.len());

    for (last, expected) in [
        (at(2, "gone"), ErrorKind::Withdrawn),
        (at(3, "vol"), ErrorKind::Releasing),
        (at(4, "vol"), ErrorKind::UnmanagedDisk),
        (Location::new(id(1), pool(2), DEBUG), ErrorKind::UnmanagedDisk),
    ] {
        assert_eq!((kind(take(last)), holders()), (expected, [0, 0]));
    }
    let pending = take(at(2, "vol"))?;
    assert_eq!(holders(), [1, 1]);
    assert!(owner.consumer.claims().is_empty());
    drop(pending);
    assert_eq!(holders(), [0, 0]);

    let claim = take(at(2, "other"))?.begin();
    assert_eq!(holders(), [1, 2]);
    assert_eq!(claim.volumes(), [at(2, "vol"), at(2, "other")]);
    claim.retract();
    assert_eq!(holders(), [0, 0]);
    Ok(())
}

#[tokio::test]
async fn during_a_drain_holders_claim_and_claims_lend() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("zones");
    let zone = path(&lease, "zone").prepare_claim("zone")?.begin();
    let release = {
        let mut requested = pin!(zone.release_requested());
        assert!(poll!(&mut requested).is_pending());
        let release = rig.expunge().await;
        assert!(poll!(requested).is_ready());
        release
    };
    let stranger = rig.registry().consumer("stranger");
    let refused = stranger.prepare_claim("key", &zone.location());
    assert_eq!(kind(refused), ErrorKind::Releasing);

    let snapshot = lease
        .disk()
        .dataset(DEBUG)?
        .snapshot("s")?
        .prepare_claim("snap")?
        .begin();
    lease.release();
    let lent = zone.lend("bundler")?;
    zone.retract();
    path(&lent, "bundle").write("logs").await?;

    // The disk that is leaving is never among the destinations.
    let leases = stranger.leases();
    leases.add(lent.lend("stranger")?).dataset(DEBUG)?;
    let destinations =
        leases.datasets(DEBUG).into_iter().map(|d| d.disk().id());
    assert_eq!(Vec::from_iter(destinations), [rig.other]);
    leases.release();
    assert_eq!(held_by(&release), ["zones: claim snap", "bundler: lease"]);
    snapshot.retract();
    lent.release();
    assert!(is_relinquished(&release));
    Ok(())
}

#[test]
fn a_location_from_an_earlier_pool_cannot_be_claimed() -> TestResult {
    let (owner, new) = (Owner::managing(&[1]), u2_with(1, 2, 1));
    let stale = owner.consumer.location(id(1), ZONE)?;
    let generation = disk_lease::Generation(2);
    owner.registry.use_only_these_disks(generation, [new.clone()])?;
    owner.registry.adopt(new)?;
    assert_eq!(
        kind(owner.consumer.prepare_claim("key", &stale)),
        ErrorKind::WrongDisk
    );
    let unknown = Owner::restarted().consumer.prepare_claim("key", &stale);
    assert_eq!(kind(unknown), ErrorKind::UnknownDisk);
    Ok(())
}

#[test]
fn inventory_counts_a_clone_as_a_handle() -> TestResult {
    let owner = Owner::managing(&[1]);
    let has_handle = || {
        matches!(
            owner.status(1).holders[..],
            [Holder::Claim { has_handle: true, .. }]
        )
    };
    let clone = owner.claim(1, "zone")?.clone();
    assert!(has_handle());
    drop(clone);
    assert!(!has_handle());
    Ok(())
}

/// Otherwise a request for the failed start's disk would halt the retry's zone.
#[tokio::test]
async fn a_retry_may_leave_no_part_of_a_failed_start_behind() -> TestResult {
    for has_volume in [false, true] {
        let owner = Owner::managing(&[1, 2]);
        let (zones, name) = (&owner.consumer, ZONE.child("oxz_a")?);
        owner.offer(id(2), ZONE)?;
        let [leaving, staying] =
            [1, 2].map(|n| Location::new(id(n), pool(n), name.clone()));
        let failed = match has_volume {
            true => {
                zones.prepare_claim("oxz_a", &staying)?.with_volume(&leaving)?
            }
            false => zones.prepare_claim("oxz_a", &leaving)?,
        }
        .begin();
        let lease = zones.lease(id(2))?;
        let assert_refused = || {
            let by_path =
                lease.disk().path(&staying).unwrap().prepare_claim("oxz_a");
            assert_eq!(kind(by_path), ErrorKind::KeyInUse);
            assert_eq!(
                kind(zones.prepare_claim("oxz_a", &staying)),
                ErrorKind::KeyInUse
            );
            if has_volume {
                assert_eq!(
                    kind(zones.prepare_zone_claim("oxz_a")),
                    ErrorKind::KeyInUse
                );
            }
        };
        assert_refused();
        drop(failed);
        zones.reconcile_claims(async |_| anyhow::Ok(true)).await?;
        assert_refused();
        drop(
            owner
                .registry
                .consumer("other")
                .prepare_claim("oxz_a", &staying)?,
        );

        zones.reconcile_claims(async |_| anyhow::Ok(false)).await?;
        let _running = zones.prepare_zone_claim("oxz_a")?.begin();
        assert!(is_relinquished(&owner.want(2, &[2])[0]));
        assert!(zones.next_request().now_or_never().is_none());
    }
    Ok(())
}

#[test]
fn a_retry_that_adds_a_volume_is_asked_whenever_its_failed_start_is()
-> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let root = owner.claim(1, "zone")?.location();
    let volume = owner.consumer.location(id(2), DEBUG)?;
    let retry = owner
        .consumer
        .prepare_claim("zone", &root)?
        .with_volume(&volume)?
        .begin();
    let release = owner.want(2, &[2]).remove(0);
    assert!(retry.release_request().is_some());

    // The failed start's zone may be what the retry found in its way.
    retry.retract();
    assert_eq!(held_by(&release), ["test: claim zone"]);
    Ok(())
}

#[test]
fn a_claim_elsewhere_under_a_zones_name_is_not_its_root() -> TestResult {
    let owner = Owner::managing(&[1]);
    owner.offer(id(1), ZONE)?;
    let _other = owner.claim(1, "oxz_a")?;
    let refused = error(owner.consumer.prepare_zone_claim("oxz_a"));
    assert_eq!(refused.kind(), ErrorKind::KeyInUse);
    assert!(
        refused.is_unavailable() && refused.to_string().contains("\"oxz_a\"")
    );
    Ok(())
}
