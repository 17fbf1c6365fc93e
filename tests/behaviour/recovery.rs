//! After a restart, having no handles proves nothing.

use disk_lease::testing::TestPools;
use disk_lease::{
    ErrorKind, FactError, Generation, Location, ReleaseCause, Wait,
};
use futures::FutureExt;

use crate::support::*;

#[test]
fn no_proof_is_given_until_recovery_is_finished() -> TestResult {
    let owner = Owner::restarted();
    let recovery = owner.recovery();
    owner.want(1, &[1, 2]);
    owner.registry.adopt(u2(1))?;
    owner.registry.adopt(u2(2))?;
    let withdrawal = owner.registry.withdraw_dataset(id(2), DEBUG)?;
    let release = owner.want(2, &[2]).remove(0);
    release.fence();
    assert!(held_by(&release).is_empty());
    assert_eq!(owner.status(1).waiting_for, [Wait::Recovery]);
    assert_eq!(withdrawal.blockers().waiting_for, [Wait::Recovery]);
    assert!(withdrawal.withdrawn().now_or_never().is_none());
    assert!(!owner.registry.inventory().recovery_finished);

    recovery.finish();
    assert!(is_relinquished(&release));
    drop(withdrawal.withdrawn().now_or_never().unwrap()?);
    assert!(owner.registry.inventory().recovery_finished);
    Ok(())
}

#[test]
fn a_survivor_is_claimed_on_an_unwanted_disk() -> TestResult {
    let owner = Owner::restarted();
    let recovery = owner.recovery();
    owner.want(5, &[]);
    owner.registry.adopt(u2(1))?;
    let release = owner.registry.release(id(1)).unwrap();
    let unwanted = ReleaseCause::Unwanted { generation: Generation(5) };
    assert_eq!(release.cause(), unwanted);
    assert_eq!(kind(owner.consumer.lease(id(1))), ErrorKind::Releasing);

    let zvol = format!("{}/local_storage/vol", pool(1));
    let found = recovery.locate_dataset(&zvol)?;
    // Ordinary code has none of recovery's privileges, even now.
    assert_eq!(kind(owner.claim(1, "new")), ErrorKind::Releasing);
    let unmanaged = owner.consumer.locate_dataset(&zvol);
    assert_eq!(kind(unmanaged), ErrorKind::UnmanagedDisk);
    let survivor = recovery.claim(&owner.consumer, "vm", &found, &[])?;
    assert!(survivor.release_request().is_some());
    recovery.finish();
    assert_eq!(held_by(&release), ["test: claim vm"]);
    assert_eq!(owner.through(), None);

    survivor.retract();
    assert!(is_relinquished(&release));
    assert_eq!(owner.through(), Some(5));
    Ok(())
}

#[test]
fn a_survivor_is_claimed_on_a_disk_that_is_not_yet_adopted() -> TestResult {
    let owner = Owner::restarted();
    let recovery = owner.recovery();
    owner.want(1, &[1, 2, 3]);
    let [root, volume] = [1, 2]
        .map(|n| recovery.locate_dataset(&format!("{}/a", pool(n))).unwrap());
    let zone = recovery.claim(&owner.consumer, "zone", &root, &[volume])?;
    let _lent = zone.lend("bundler")?;
    drop(zone);
    assert_eq!(owner.status(1).waiting_for, [Wait::Adoption]);
    assert_eq!(kind(owner.consumer.lease(id(1))), ErrorKind::Pending);
    recovery.finish();
    assert_eq!(kind(owner.claim(2, "late")), ErrorKind::Pending);
    assert_eq!(kind(owner.claim(3, "late")), ErrorKind::Pending);

    owner.registry.adopt(u2(1))?;
    assert_eq!(owner.state(1), "managed");
    let left = owner.want(2, &[3]);
    assert_eq!(held_by(&left[0]), ["test: claim zone", "bundler: lease"]);
    assert_eq!(held_by(&left[1]), ["test: claim zone"]);
    Ok(())
}

#[test]
fn a_survivor_is_claimed_on_each_pool_that_shares_an_id() -> TestResult {
    let owner = Owner::restarted();
    let recovery = owner.recovery();
    owner.want(1, &[]);
    owner.registry.adopt(u2(1))?;
    owner.registry.adopt(u2_with(1, 2, 2))?;
    let zvol = recovery.locate_dataset(&format!("{}/vol", pool(2)))?;
    _ = recovery.claim(&owner.consumer, "vm", &zvol, &[])?;
    recovery.finish();
    let release = owner.registry.release(id(1)).unwrap();
    assert_eq!(release.pool(), pool(2));
    assert_eq!(held_by(&release), ["test: claim vm"]);
    Ok(())
}

/// The caller may log the error and go on, and the zone still uses the rest.
#[tokio::test]
async fn a_survivor_with_an_unknown_disk_still_holds_its_others() -> TestResult
{
    for disks in [[1, 9, 2], [9, 1, 2]] {
        let owner = Owner::restarted();
        let recovery = owner.recovery();
        owner.want(1, &[1, 2]);
        let [root, volumes @ ..] =
            disks.map(|n| Location::new(id(n), pool(n), ZONE));
        let claim = recovery.claim(&owner.consumer, "zone", &root, &volumes);
        assert_eq!(kind(claim), ErrorKind::UnknownDisk);
        recovery.finish();
        let releases = owner.want(2, &[]);
        for release in [&releases[0], &releases[1]] {
            assert_eq!(held_by(release), ["test: claim zone"]);
        }
        assert_eq!(soon(owner.consumer.next_request()).await.0.key(), "zone");
        owner.consumer.reconcile_claims(async |_| anyhow::Ok(false)).await?;
        assert!(releases.iter().all(is_relinquished));
    }
    Ok(())
}

#[test]
fn a_survivor_starts_an_adoption_only_of_the_disk_that_it_names() -> TestResult
{
    let owner = Owner::restarted();
    let recovery = owner.recovery();
    owner.registry.adopt(m2(9))?;
    // Disk 2 is said to be on the M.2's hardware.
    owner
        .registry
        .use_only_these_disks(Generation(1), [u2(1), u2_with(2, 2, 9)])?;
    let claim = |disk, on| {
        let root = Location::new(id(disk), pool(on), ZONE);
        recovery.claim(&owner.consumer, "zone", &root, &[])
    };
    for (disk, on) in [(1, 3), (2, 2)] {
        assert!(claim(disk, on).is_err());
        assert_eq!(
            owner.offer(id(disk), ZONE),
            Err(FactError::NotAdopted(id(disk)))
        );
    }
    _ = (claim(1, 1)?, claim(1, 1)?);
    assert_eq!(owner.status(1).waiting_for, [Wait::Adoption]);
    Ok(())
}

#[tokio::test]
async fn a_survivors_root_is_found_by_its_path() -> TestResult {
    let pools = TestPools::new();
    let dir = pools.create(&format!("{}/{ZONE}/oxz_a", pool(1)))?;
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let (registry, recovery) = pools.registry(&log);
    let zones = registry.consumer("zones");
    registry.use_only_these_disks(Generation(1), [])?;
    assert_eq!(kind(recovery.locate(&dir).await), ErrorKind::UnmanagedDisk);

    registry.adopt(u2(1))?;
    assert_eq!(kind(zones.locate(&dir).await), ErrorKind::UnmanagedDisk);
    let root = recovery.locate(&dir).await?;
    assert_eq!(*root.dataset(), ZONE.child("oxz_a")?);
    registry.offer_dataset(id(1), ZONE).await?;
    assert_eq!(recovery.claim(&zones, "oxz_a", &root, &[])?.path().await?, dir);
    Ok(())
}

#[tokio::test]
async fn a_survivor_delays_a_destroy_that_was_waiting_and_is_not_asked()
-> TestResult {
    let owner = Owner::restarted();
    let recovery = owner.recovery();
    owner.want(1, &[1]);
    owner.registry.adopt(u2(1))?;
    let destroy = async |_: &_| Ok::<_, ()>(());
    let mut destroy = Box::pin(owner.registry.destroy_dataset(
        id(1),
        ZONE,
        PATIENCE,
        destroy,
    ));
    start(&mut destroy);

    let root = Location::new(id(1), pool(1), ZONE.child("oxz_a")?);
    let survivor = recovery.claim(&owner.consumer, "oxz_a", &root, &[])?;
    recovery.finish();
    start(&mut destroy);
    assert!(!owner.status(1).withdrawals[0].drained);
    assert_eq!(survivor.release_request(), None);
    survivor.retract();
    assert_eq!(soon(destroy).await?, Ok(()));
    Ok(())
}

#[tokio::test]
async fn a_mounted_pool_that_the_owner_missed_is_not_called_done() -> TestResult
{
    let pools = TestPools::new();
    pools.create(&format!("{}/{DEBUG}", pool(1)))?;
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let (registry, recovery) = pools.registry(&log);
    registry.use_only_these_disks(Generation(2), [])?;
    recovery.finish();
    let through = || {
        let inventory = registry.inventory();
        [inventory.relinquished_through, inventory.exported_through]
    };
    assert_eq!(through(), [None; 2]);
    pools.export(pool(1))?;
    assert_eq!(through(), [Some(Generation(2)); 2]);
    Ok(())
}
