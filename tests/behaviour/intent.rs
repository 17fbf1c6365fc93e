//! Intent and facts, and the generation through which disks are let go.

use disk_lease::{
    DiskState, ErrorKind, FactError, Generation, IntentError, ReleaseCause,
    ReleaseError, Wait,
};

use crate::support::*;

fn expunged(generation: u64) -> ReleaseCause {
    ReleaseCause::Expunged { generation: Generation(generation) }
}

#[test]
fn a_u2_needs_intent_and_adoption_and_an_m2_only_adoption() -> TestResult {
    let owner = Owner::restarted();
    owner.registry.adopt(u2(1))?;
    owner.registry.adopt(m2(9))?;
    assert_eq!(owner.status(1).waiting_for, [Wait::Intent]);
    assert_eq!(kind(owner.consumer.lease(id(1))), ErrorKind::Pending);
    let ledger = owner.consumer.lease(id(9))?;

    assert!(owner.want(1, &[1, 2]).is_empty());
    assert_eq!([1, 2].map(|n| owner.state(n)), ["managed", "pending"]);
    assert_eq!(owner.status(2).waiting_for, [Wait::Adoption]);
    owner.registry.adopt(u2(2))?;
    let lease = owner.consumer.lease(id(2))?;
    owner.registry.adopt(u2(2))?;
    assert_eq!(describe(&owner.status(2).holders), ["test: lease"]);
    assert!(owner.status(2).waiting_for.is_empty());

    assert_eq!(owner.want(2, &[]).len(), 2);
    assert!(lease.is_release_requested() && !ledger.is_release_requested());
    Ok(())
}

#[test]
fn each_disk_that_leaves_has_a_release_of_its_own() -> TestResult {
    let owner = Owner::managing(&[1, 2, 3]);
    let lease = owner.consumer.lease(id(1))?;
    let [held, idle] = &owner.want(2, &[3])[..] else { panic!("two left") };
    assert_eq!((held.disk_id(), held.pool()), (id(1), pool(1)));
    assert_eq!(held.cause(), expunged(2));
    assert_eq!(held_by(held), ["test: lease"]);
    assert!(is_relinquished(idle));
    assert!(owner.registry.release(id(3)).is_none());
    assert!(owner.registry.release(id(4)).is_none());
    assert!(owner.registry.disk_status(id(4)).is_none());

    assert!(owner.want(2, &[3]).is_empty());
    assert!(owner.want(3, &[3]).is_empty());
    lease.release();
    let later = owner.registry.release(id(1)).unwrap();
    assert_eq!(outcome(&later).unwrap()?.cause(), expunged(2));
    assert_eq!(later.blockers(), Default::default());
    Ok(())
}

#[test]
fn bad_intent_is_refused_and_changes_nothing() -> TestResult {
    use IntentError::*;
    let owner = Owner::managing(&[1, 2]);
    owner.registry.adopt(m2(9))?;
    owner.want(5, &[1, 2]);
    let before = owner.registry.inventory();
    let (requested, current) = (Generation(4), Generation(5));
    for (generation, disks, expected) in [
        (4, vec![u2(1), u2(2)], Outdated { requested, current }),
        (5, vec![u2(1)], Changed(current)),
        (5, vec![u2(1), u2_with(2, 3, 2)], Changed(current)),
        (6, vec![u2(1), u2_with(1, 3, 3)], DuplicateId(id(1))),
        (6, vec![u2_with(9, 3, 3)], DuplicateId(id(9))),
        (6, vec![m2(8)], NotU2(id(8))),
        (6, (10..1035).map(u2).collect(), TooManyDisks { limit: 1024 }),
    ] {
        let generation = Generation(generation);
        let checked = owner.registry.check_intent(generation, disks.clone());
        assert_eq!(checked.unwrap_err(), expected);
        let given = owner.registry.use_only_these_disks(generation, disks);
        assert_eq!(given.unwrap_err(), expected);
    }
    owner.registry.check_intent(Generation(6), (10..1034).map(u2))?;
    assert!(owner.want(5, &[2, 1]).is_empty());
    assert_eq!(owner.registry.inventory(), before);
    Ok(())
}

#[test]
fn an_impossible_disk_fails_alone() -> TestResult {
    // An M.2's hardware, and another disk's hardware and pool.
    for (impossible, other) in
        [(u2_with(3, 3, 9), 9), (u2_with(3, 3, 1), 1), (u2_with(3, 1, 3), 1)]
    {
        let owner = Owner::managing(&[1, 4]);
        owner.registry.adopt(m2(9))?;
        let lease = owner.consumer.lease(id(other))?;
        let disks = [u2(1), u2(2), impossible.clone()];
        owner.registry.check_intent(Generation(2), disks.clone())?;
        let left = owner.registry.use_only_these_disks(Generation(2), disks)?;
        assert_eq!((left.len(), left[0].disk_id()), (1, id(4)));
        owner.import(2, Ending::Succeeds)?;
        assert_eq!([1, 2].map(|n| owner.state(n)), ["managed"; 2]);

        let conflict =
            start_import(&owner.registry, impossible.clone()).err().unwrap();
        assert!(
            matches!(conflict, FactError::Conflict { other: o, .. } if o == id(other))
        );
        let reason = conflict.to_string();
        assert_eq!(owner.status(3).state, DiskState::Failed { reason });
        assert_eq!(owner.registry.adopt(impossible), Err(conflict.clone()));
        assert_eq!(owner.registry.lose(id(3)).err(), Some(conflict));

        // It has no release, which could only fence or prove the other disk.
        assert!(owner.want(3, &[1, 2]).is_empty());
        assert_eq!(owner.through(), Some(3));
        assert!(!lease.is_release_requested());
    }
    Ok(())
}

#[test]
fn an_m2_that_appears_after_the_intent_keeps_its_hardware() -> TestResult {
    let owner = Owner::restarted();
    owner.registry.use_only_these_disks(Generation(1), [u2_with(1, 1, 9)])?;
    owner.registry.adopt(m2(9))?;
    assert_eq!([1, 9].map(|n| owner.state(n)), ["failed", "managed"]);
    Ok(())
}

#[test]
fn bad_facts_are_refused_and_change_nothing() {
    let owner = Owner::managing(&[1, 2]);
    owner.want(2, &[1, 3]);
    let (registry, before) = (&owner.registry, owner.registry.inventory());
    for (disk, other) in [
        (u2_with(1, 5, 5), 1),
        (u2_with(5, 1, 5), 1),
        (u2_with(5, 5, 1), 1),
        (u2_with(3, 3, 5), 3),
        (m2(3), 3),
    ] {
        let expected = FactError::Conflict {
            disk: disk.id(),
            pool: disk.pool(),
            other: id(other),
            other_pool: pool(other),
        };
        assert_eq!(registry.adopt(disk), Err(expected));
    }
    for disk in [2, 3, 4].map(id) {
        let expected = Some(FactError::NotAdopted(disk));
        assert_eq!(owner.offer(disk, DEBUG).err(), expected);
        assert_eq!(registry.withdraw_dataset(disk, DEBUG).err(), expected);
    }
    let unknown = Some(FactError::NotAdopted(id(4)));
    assert_eq!(registry.lose(id(4)).err(), unknown);
    assert_eq!(registry.fail(id(4), "why").err(), unknown);
    assert_eq!(registry.inventory(), before);
}

#[test]
fn a_pulled_disk_drains_and_keeps_its_first_cause() -> TestResult {
    let owner = Owner::managing(&[1]);
    let lease = owner.consumer.lease(id(1))?;
    let lost = owner.registry.lose(id(1))?;
    assert!(lease.is_release_requested());
    assert_eq!(kind(owner.consumer.lease(id(1))), ErrorKind::Releasing);
    assert_eq!(held_by(&lost), ["test: lease"]);
    assert_eq!(owner.registry.inventory().generation, Some(Generation(1)));
    assert_eq!(owner.through(), Some(1));

    assert_eq!(owner.want(2, &[])[0].cause(), ReleaseCause::Lost);
    assert_eq!(owner.through(), Some(1));
    lease.release();
    assert_eq!(outcome(&lost).unwrap()?.cause(), ReleaseCause::Lost);
    assert_eq!(owner.through(), Some(2));
    Ok(())
}

#[test]
fn a_disk_that_was_never_adopted_still_gets_a_release() {
    let owner = Owner::restarted();
    owner.want(1, &[1]);
    let release = owner.want(2, &[]).remove(0);
    assert_eq!((release.cause(), owner.through()), (expunged(2), None));
    assert!(!is_relinquished(&release));
    owner.recovery().finish();
    assert!(is_relinquished(&release));
    assert_eq!(owner.through(), Some(2));
}

#[test]
fn finding_an_expunged_pool_again_changes_nothing() -> TestResult {
    let owner = Owner::managing(&[1]);
    owner.want(2, &[]);
    let before = owner.registry.inventory();
    owner.registry.adopt(u2(1))?;
    assert_eq!(owner.registry.inventory(), before);
    Ok(())
}

#[test]
fn pools_found_before_the_first_intent_are_unwanted() -> TestResult {
    let owner = Owner::restarted();
    for disk in [1, 2] {
        owner.registry.adopt(u2(disk))?;
    }
    let left = owner.want(3, &[]);
    let left: Vec<_> = left.iter().map(|r| (r.pool(), r.cause())).collect();
    let unwanted = ReleaseCause::Unwanted { generation: Generation(3) };
    assert_eq!(left, [(pool(1), unwanted), (pool(2), unwanted)]);
    Ok(())
}

#[test]
fn a_held_disk_may_have_left_in_any_skipped_generation() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let (first, second) = (owner.claim(1, "a")?, owner.claim(2, "b")?);
    owner.want(3, &[1, 2]);
    owner.want(7, &[2]);
    owner.want(9, &[]);
    assert_eq!(owner.through(), Some(3));
    first.retract();
    assert_eq!(owner.through(), Some(7));
    second.retract();
    assert_eq!(owner.through(), Some(9));
    Ok(())
}

#[test]
fn the_generation_stays_right_when_old_records_are_dropped() -> TestResult {
    let owner = Owner::managing(&[1, 2, 3, 4]);
    let straggler = owner.consumer.lease(id(1))?;
    let proved = owner.want(2, &[3, 4]).remove(1);
    let kept = outcome(&proved).unwrap()?;
    let forgotten = owner.want(3, &[4]).remove(0);
    for generation in 4..1_100 {
        owner.want(generation, &[u128::from(generation) + 1]);
    }
    assert_eq!(owner.through(), Some(1));
    assert_eq!(owner.registry.inventory().disks.len(), 1_024 + 2);
    assert_eq!(
        outcome(&forgotten).unwrap().err(),
        Some(ReleaseError::Forgotten)
    );
    assert_eq!(kind(owner.consumer.lease(id(3))), ErrorKind::UnknownDisk);
    straggler.release();
    assert_eq!(owner.through(), Some(1_099));
    assert_eq!(owner.exported_through(), Some(1));

    // A record with a proof is kept, since the proof still bars the disk.
    owner.want(2_000, &[2]);
    owner.registry.adopt(u2(2))?;
    assert_eq!(owner.state(2), "pending");
    drop(kept);
    assert_eq!(owner.state(2), "managed");
    Ok(())
}

#[tokio::test]
async fn repeated_intent_is_not_logged_as_new() -> TestResult {
    let rig = Rig::new().await;
    for _ in 0..2 {
        rig.registry().use_only_these_disks(Generation(2), [])?;
    }
    assert_eq!(rig.log.find("new intent").len(), 2);
    Ok(())
}

#[test]
fn a_lost_m2s_id_can_be_wanted() -> TestResult {
    let owner = Owner::managing(&[]);
    owner.registry.adopt(m2(1))?;
    let _held = owner.consumer.lease(id(1))?;
    assert!(owner.registry.check_intent(Generation(2), [u2(1)]).is_err());
    owner.registry.lose(id(1))?;
    Ok(owner.registry.check_intent(Generation(2), [u2(1)])?)
}
