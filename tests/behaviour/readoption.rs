//! A disk, its pool or its hardware comes back.

use disk_lease::{ErrorKind, Generation, ReleaseError, Wait};

use crate::support::*;

fn assert_back_in_use(release: &disk_lease::Release) {
    assert_eq!(outcome(release).unwrap().err(), Some(ReleaseError::BackInUse));
}

#[test]
fn a_reused_name_waits_for_the_old_holders_and_proofs() -> TestResult {
    for new in [u2(1), u2_with(1, 2, 2), u2_with(2, 1, 2), u2_with(2, 2, 1)] {
        let owner = Owner::managing(&[1]);
        owner.offer(id(1), DEBUG)?;
        let old = owner.consumer.lease(id(1))?;
        let release = owner.want(2, &[]).remove(0);
        owner.registry.use_only_these_disks(Generation(3), [new.clone()])?;
        let status = || owner.registry.disk_status(new.id()).unwrap();

        let earlier = Wait::EarlierAdoption { disk: id(1), pool: pool(1) };
        assert_eq!(status().waiting_for, [Wait::Adoption, earlier]);
        assert_eq!(describe(&status().holders), ["test: lease"]);
        old.release();
        let proofs = [outcome(&release), outcome(&release)];
        let proof = Wait::Proof { disk: id(1), pool: pool(1) };
        assert_eq!(status().waiting_for, [Wait::Adoption, proof.clone()]);

        owner.registry.adopt(new.clone())?;
        for held in proofs {
            assert_eq!(status().waiting_for, std::slice::from_ref(&proof));
            assert_eq!(
                kind(owner.consumer.lease(new.id())),
                ErrorKind::Pending
            );
            drop(held);
        }
        let lease = owner.consumer.lease(new.id())?;
        assert!(status().datasets.is_empty());
        assert_back_in_use(&release);
        release.fence();
        assert!(!lease.is_release_requested());
        assert!(owner.registry.release(new.id()).is_none());
    }
    Ok(())
}

#[test]
fn an_old_lease_never_applies_to_the_new_adoption() -> TestResult {
    let owner = Owner::managing(&[1]);
    let old = owner.consumer.lease(id(1))?;
    let first = owner.want(2, &[]).remove(0);
    owner.want(3, &[1]);
    owner.registry.adopt(u2(1))?;
    let earlier = Wait::EarlierAdoption { disk: id(1), pool: pool(1) };
    assert_eq!(owner.status(1).waiting_for, [earlier]);
    assert!(old.is_release_requested());

    first.fence();
    let _new = owner.consumer.lease(id(1))?;
    assert_eq!(kind(old.lend("other")), ErrorKind::Fenced);
    old.release();
    assert_eq!(held_by(&owner.want(4, &[])[0]), ["test: lease"]);
    assert_back_in_use(&first);
    Ok(())
}

#[test]
fn a_later_release_waits_for_and_can_fence_an_earlier_one() -> TestResult {
    let owner = Owner::managing(&[1]);
    let _old = owner.consumer.lease(id(1))?;
    owner.registry.use_only_these_disks(Generation(2), [u2_with(2, 1, 1)])?;
    let later = owner.want(3, &[]).remove(0);
    assert_eq!(later.disk_id(), id(2));
    assert_eq!(held_by(&later), ["test: lease"]);
    later.fence();
    assert!(is_relinquished(&later));
    assert_eq!(owner.through(), Some(3));
    Ok(())
}

#[test]
fn the_old_pool_of_a_reused_id_is_not_leased() -> TestResult {
    let (owner, new) = (Owner::managing(&[1]), u2_with(1, 2, 1));
    owner.registry.use_only_these_disks(Generation(2), [new])?;
    assert_eq!(kind(owner.consumer.lease_pool(pool(1))), ErrorKind::Releasing);
    assert_eq!(kind(owner.consumer.lease_pool(pool(2))), ErrorKind::Pending);
    Ok(())
}

#[test]
fn a_pulled_disk_returns_with_its_claims_once_its_leases_end() -> TestResult {
    let owner = Owner::managing(&[1]);
    owner.offer(id(1), ZONE)?;
    let (zone, old) = (owner.claim(1, "zone")?, owner.consumer.lease(id(1))?);
    let lost = owner.registry.lose(id(1))?;
    assert!(zone.release_request().is_some());

    owner.registry.adopt(u2(1))?;
    assert_eq!(kind(owner.consumer.lease(id(1))), ErrorKind::Pending);
    let earlier = Wait::EarlierAdoption { disk: id(1), pool: pool(1) };
    assert_eq!(owner.status(1).waiting_for, [earlier]);
    assert!(old.is_release_requested());
    old.release();

    assert_eq!(owner.state(1), "managed");
    assert_eq!(owner.status(1).datasets, [ZONE]);
    assert!(zone.release_request().is_none());
    assert_back_in_use(&lost);
    lost.fence();
    zone.lend("bundler")?.release();

    let expunged = owner.want(2, &[]).remove(0);
    assert_eq!(held_by(&expunged), ["test: claim zone"]);
    zone.retract();
    assert!(is_relinquished(&expunged));
    assert_back_in_use(&lost);
    Ok(())
}

#[test]
fn an_expunged_disks_claims_are_not_carried_over() -> TestResult {
    let owner = Owner::managing(&[1]);
    let zone = owner.claim(1, "zone")?;
    owner.registry.lose(id(1))?;
    owner.want(2, &[]);
    owner.want(3, &[1]);
    owner.registry.adopt(u2(1))?;
    assert_eq!(owner.state(1), "pending");
    assert_eq!(describe(&owner.status(1).holders), ["test: claim zone"]);
    zone.retract();
    assert_eq!(owner.state(1), "managed");
    Ok(())
}

#[test]
fn a_pool_that_was_used_meanwhile_is_proved_afresh() -> TestResult {
    let owner = Owner::managing(&[1]);
    for (generation, disk) in [(2, u2_with(2, 1, 2)), (3, u2(2))] {
        let generation = Generation(generation);
        owner.registry.use_only_these_disks(generation, [disk.clone()])?;
        owner.registry.adopt(disk)?;
    }
    owner.registry.adopt(u2(1))?;
    assert!(is_relinquished(&owner.registry.release(id(1)).unwrap()));
    Ok(())
}

#[test]
fn a_pulled_disk_that_is_found_after_its_expungement_is_proved_afresh()
-> TestResult {
    let owner = Owner::managing(&[1]);
    let claim = owner.claim(1, "zone")?;
    owner.registry.lose(id(1))?;
    owner.want(2, &[]);
    claim.retract();
    let cause = || owner.registry.release(id(1)).unwrap().cause();
    assert_eq!(cause(), disk_lease::ReleaseCause::Lost);
    owner.registry.adopt(u2(1))?;
    let generation = Generation(2);
    assert_eq!(cause(), disk_lease::ReleaseCause::Unwanted { generation });
    Ok(())
}

#[tokio::test]
async fn a_wait_for_a_disk_that_comes_back_is_woken() -> TestResult {
    let owner = Owner::managing(&[1]);
    let _zone = owner.claim(1, "zone")?;
    let release = owner.registry.lose(id(1))?;
    let wait = tokio::spawn(async move { release.relinquished().await });
    tokio::task::yield_now().await;
    owner.registry.adopt(u2(1))?;
    assert_eq!(
        soon(wait).await?.err(),
        Some(disk_lease::ReleaseError::BackInUse)
    );
    Ok(())
}
