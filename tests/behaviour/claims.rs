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
        (debug.claim("a")?, "", ""),
        (debug.join("x/y")?.claim("b")?, "x/y", ""),
        (debug.nested("x")?.claim("c")?, "x", "/x"),
        (debug.snapshot("s")?.claim("d")?, ".zfs/snapshot/s", "@s"),
    ] {
        assert_eq!(claim.path()?, rig.dir.join(real));
        assert_eq!(claim.zfs_name(), format!("{pool}/crypt/debug{zfs}"));
    }
    let zvol = lease.disk().claim_volume("e", DatasetName::new("vol")?)?;
    assert_eq!(zvol.zfs_name(), format!("{pool}/vol"));
    assert_eq!(kind(zvol.path()), ErrorKind::NoPath);
    let zvol =
        rig.registry().consumer("a").claim_volume("f", &zvol.location())?;
    assert_eq!(kind(zvol.path()), ErrorKind::NoPath);
    assert!(names_in(&rig.dir).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_claim_outlasts_its_handle_and_a_panic() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("zones");
    drop(path(&lease, "a").claim("dropped")?);
    let panicked = std::thread::spawn(move || {
        let _claim = path(&lease, "b").claim("panicked").unwrap();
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
fn a_key_names_one_claim_for_each_consumer_and_disk() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let (first, again) = (owner.claim(1, "key")?, owner.claim(1, "key")?);
    let location = first.location();
    owner.claim(2, "key")?;
    for neighbour in ["tes", "testy"] {
        owner.registry.consumer(neighbour).claim("key", &location)?;
    }
    let listed = owner.consumer.claims();
    let listed = listed.iter().map(|c| (c.location().disk(), c.key()));
    assert_eq!(Vec::from_iter(listed), [(id(1), "key"), (id(2), "key")]);
    let elsewhere = owner.consumer.claim("key", &location.join("x")?);
    assert_eq!(kind(elsewhere), ErrorKind::ClaimConflict);
    let as_volume = owner.consumer.claim_volume("key", &location);
    assert_eq!(kind(as_volume), ErrorKind::ClaimConflict);

    first.retract();
    assert_eq!(kind(again.path()), ErrorKind::ClaimRetracted);
    assert_eq!(kind(again.lend("other")), ErrorKind::ClaimRetracted);
    assert!(again.is_release_requested());
    let newer = owner.claim(1, "key")?;
    again.retract();
    assert!(!newer.is_release_requested());
    assert_eq!(owner.status(1).holders.len(), 3);
    Ok(())
}

#[tokio::test]
async fn during_a_drain_holders_claim_and_claims_lend() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("zones");
    let zone = path(&lease, "zone").claim("zone")?;
    let release = {
        let mut requested = pin!(zone.release_requested());
        assert!(poll!(&mut requested).is_pending());
        let release = rig.expunge().await;
        assert!(poll!(requested).is_ready());
        release
    };
    let stranger = rig.registry().consumer("stranger");
    let refused = stranger.claim("key", &zone.location());
    assert_eq!(kind(refused), ErrorKind::Releasing);

    let snapshot = lease.disk().dataset(DEBUG)?.snapshot("s")?.claim("snap")?;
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
    assert_eq!(kind(owner.consumer.claim("key", &stale)), ErrorKind::WrongDisk);
    let unknown = Owner::restarted().consumer.claim("key", &stale);
    assert_eq!(kind(unknown), ErrorKind::UnknownDisk);
    Ok(())
}
