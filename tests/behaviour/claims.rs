//! Claims, which stand for what the kernel or another program keeps.

use std::pin::pin;

use disk_lease::{DatasetName, ErrorKind};
use futures::poll;

use crate::support::*;

#[tokio::test]
async fn a_claim_gives_the_real_path_of_what_need_not_exist() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (pool, debug) = (lease.disk().pool(), lease.disk().dataset(DEBUG)?);
    for (claim, real, zfs) in [
        (debug.prepare_claim("a")?, "", ""),
        (debug.join("x/y")?.prepare_claim("b")?, "x/y", ""),
        (debug.nested("x")?.prepare_claim("c")?, "x", "/x"),
        (debug.snapshot("s")?.prepare_claim("d")?, ".zfs/snapshot/s", "@s"),
    ] {
        let claim = claim.begin();
        assert_eq!(claim.path(), rig.dir.join(real));
        assert_eq!(claim.zfs_name(), format!("{pool}/crypt/debug{zfs}"));
    }
    let zvol = lease
        .disk()
        .prepare_volume_claim("e", DatasetName::new("vol")?)?
        .begin();
    assert_eq!(zvol.zfs_name(), format!("{pool}/vol"));
    assert!(names_in(&rig.dir).is_empty());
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
    assert!(!rig.registry().consumer("other").retract(rig.id, "dropped"));
    assert!(!zones.retract(rig.other, "dropped"));
    assert!(zones.retract(rig.id, "dropped"));
    assert!(!zones.retract(rig.id, "dropped"));
    assert_eq!(held_by(&release), held[1..]);
    zones.claims().remove(0).retract();
    assert!(is_relinquished(&release));
    Ok(())
}

#[test]
fn a_claim_is_named_by_its_consumer_key_and_first_part() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let location = owner.claim(1, "key")?.location();
    _ = (
        owner.claim(1, "key")?,
        owner.claim(2, "key")?,
        owner.claim(1, "keys")?,
    );
    _ = owner.consumer.prepare_claim("key", &location.join("x")?)?.begin();
    for neighbour in ["tes", "testy"] {
        _ = owner
            .registry
            .consumer(neighbour)
            .prepare_claim("key", &location)?
            .begin();
    }
    let listed = || {
        let claims = owner.consumer.claims().into_iter();
        Vec::from_iter(
            claims.map(|c| (c.location().disk(), c.key().to_owned())),
        )
    };
    let all = [(1, "key"), (1, "key"), (1, "keys"), (2, "key")];
    let all = all.map(|(disk, key)| (id(disk), key.to_owned()));
    assert_eq!(listed(), all);
    assert!(owner.consumer.retract(id(1), "key"));
    assert_eq!(listed(), all[2..]);
    assert_eq!(owner.status(1).holders.len(), 3);
    Ok(())
}

#[test]
fn a_handle_holds_the_disk_whoever_retracted_its_key() -> TestResult {
    for by_key in [false, true] {
        let owner = Owner::managing(&[1]);
        let (first, second) = (owner.claim(1, "key")?, owner.claim(1, "key")?);
        let (release, path) = (owner.want(2, &[]).remove(0), second.path());
        assert!(!by_key || owner.consumer.retract(id(1), "key"));
        first.retract();
        assert_eq!(held_by(&release), ["test: claim key"]);
        assert!(path.ends_with("crypt/zone"));
        drop(second);
        assert!(is_relinquished(&release));
    }
    Ok(())
}

#[test]
fn an_old_handle_does_not_retract_a_newer_claim() -> TestResult {
    let owner = Owner::managing(&[1]);
    let old = owner.claim(1, "key")?;
    assert!(owner.consumer.retract(id(1), "key"));
    _ = owner.claim(1, "key")?;
    old.retract();
    assert_eq!(held_by(&owner.want(2, &[])[0]), ["test: claim key"]);
    Ok(())
}

#[test]
fn claiming_again_on_every_pass_is_harmless() -> TestResult {
    let owner = Owner::managing(&[1]);
    let root = owner.claim(1, "key")?.location();
    owner.registry.withdraw_dataset(id(1), ZONE)?;
    let release = owner.want(2, &[]).remove(0);
    for _ in 0..3 {
        _ = owner.claim(1, "key")?;
        drop(owner.consumer.prepare_claim("key", &root)?);
        assert_eq!(held_by(&release), ["test: claim key"]);
    }
    owner.claim(1, "key")?.retract();
    assert!(is_relinquished(&release));
    Ok(())
}

#[test]
fn a_zone_takes_all_of_its_parts_or_none() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let [volume, withdrawn] =
        ["vol", "gone"].map(|name| name.parse::<DatasetName>().unwrap());
    owner.registry.withdraw_dataset(id(2), withdrawn.clone())?;
    let root = owner.consumer.location(id(1), ZONE)?;
    let take = |last: &DatasetName| {
        let other = owner.consumer.lease(id(2))?;
        let claim = owner.consumer.prepare_claim("vm", &root)?;
        let claim = claim.with_volume(other.disk(), volume.clone())?;
        claim.with_volume(other.disk(), last.clone())
    };
    let holders = || [1, 2].map(|n| owner.status(n).holders.len());

    assert_eq!(kind(take(&withdrawn)), ErrorKind::Withdrawn);
    assert_eq!(holders(), [0, 0]);
    let pending = take(&volume)?;
    assert_eq!(holders(), [1, 1]);
    assert!(owner.consumer.claims().is_empty());
    drop(pending);
    assert_eq!(holders(), [0, 0]);

    // Taking it again with another volume adds to the claim that stands.
    _ = (take(&volume)?.begin(), take(&DEBUG)?.begin());
    assert_eq!(holders(), [1, 2]);
    let volumes = owner.consumer.claims().remove(0).volumes();
    assert_eq!(
        Vec::from_iter(volumes.iter().map(|v| v.dataset())),
        [&volume, &DEBUG]
    );
    assert!(owner.consumer.retract(id(2), "vm"));
    assert_eq!(holders(), [0, 0]);
    Ok(())
}

#[tokio::test]
async fn one_request_covers_every_part_and_holds_nothing() -> TestResult {
    for (disk, dataset) in
        [(1, None), (2, None), (1, Some(ZONE)), (2, Some(DEBUG))]
    {
        let owner = Owner::managing(&[1, 2, 3]);
        let root = owner.consumer.location(id(1), ZONE)?;
        let pending = owner.consumer.prepare_claim("vm", &root)?;
        let pending =
            pending.with_volume(owner.consumer.lease(id(2))?.disk(), DEBUG)?;
        let early = tokio::spawn(pending.release_requested());
        let claim = pending.begin();
        let mut unpolled = Box::pin(claim.release_requested());
        owner.want(2, &[1, 2]);
        owner.registry.withdraw_dataset(id(1), DEBUG)?;
        assert!(
            poll!(&mut unpolled).is_pending() && !claim.is_release_requested()
        );

        match dataset {
            Some(name) => {
                _ = owner.registry.withdraw_dataset(id(disk), name)?
            }
            None => _ = owner.registry.lose(id(disk))?,
        }
        soon(early).await?;
        assert!(claim.is_release_requested());
        claim.retract();
        assert!(owner.want(3, &[]).iter().all(is_relinquished));
        assert!(poll!(unpolled).is_ready());
    }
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
