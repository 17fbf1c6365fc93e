//! An id, a pool or hardware passes from one disk to another, and the history
//! of old disks fills up.

use disk_lease::{
    DiskId, DiskSpec, FactError, Generation, Release, ReleaseCause,
    ReleaseError, Wait,
};

use crate::support::*;

/// Gives the ids of the disks that left.
fn want(owner: &Owner, generation: u64, disks: &[DiskSpec]) -> Vec<DiskId> {
    let left = owner
        .registry
        .use_only_these_disks(Generation(generation), disks.to_vec());
    left.unwrap().iter().map(Release::disk_id).collect()
}

#[test]
fn a_disk_on_another_disks_hardware_is_released_unless_that_one_stays()
-> TestResult {
    let impostor = [u2_with(2, 2, 1)];
    for (other_stays, expected) in [(true, vec![]), (false, vec![id(1), id(2)])]
    {
        let owner = Owner::managing(&[1]);
        want(&owner, 2, &[u2(1), impostor[0].clone()]);
        let staying = Vec::from_iter(other_stays.then(|| u2(1)));
        assert_eq!(want(&owner, 3, &staying), expected);
        assert_eq!(owner.through(), Some(3));
    }
    for (is_m2_lost, expected) in [(false, vec![]), (true, vec![id(2)])] {
        let owner = Owner::managing(&[]);
        owner.registry.adopt(m2(1))?;
        want(&owner, 2, &impostor);
        if is_m2_lost {
            owner.registry.lose(id(1))?;
        }
        assert_eq!(want(&owner, 3, &[]), expected);
        assert_eq!(owner.through(), Some(3));
    }
    Ok(())
}

#[test]
fn a_disk_that_was_removed_is_not_released_again_by_later_intent() {
    let owner = Owner::managing(&[1, 2]);
    assert_eq!(want(&owner, 2, &[u2(2)]), [id(1)]);
    assert_eq!(want(&owner, 3, &[u2(1)]), [id(2)]);
    // It was wanted again and never adopted, so its old adoption does not serve.
    assert_eq!(want(&owner, 4, &[]), [id(1)]);
    assert_eq!(want(&owner, 5, &[]), []);
}

#[test]
fn a_disk_that_is_removed_twice_while_held_gives_a_release_each_time()
-> TestResult {
    let owner = Owner::managing(&[1]);
    let _lease = owner.consumer.lease(id(1))?;
    for generation in [2, 4] {
        assert_eq!(want(&owner, generation, &[]), [id(1)]);
        owner.want(generation + 1, &[1]);
    }
    Ok(())
}

#[tokio::test]
async fn a_pool_is_not_imported_under_a_destroy_that_outlasted_its_export()
-> TestResult {
    let owner = Owner::managing(&[1]);
    let earlier = proof(&owner.want(2, &[])[0]).await;
    owner.want(3, &[1]);
    owner.registry.adopt(u2(1))?;
    let destroy = start_destroy(&owner.registry, id(1), DEBUG)?;
    owner.want(4, &[]);
    earlier.export(async |_| Ok::<_, ReleaseError>(())).await??;

    owner.want(5, &[1]);
    let import = || owner.import(1, Ending::Succeeds);
    assert_eq!(import(), Err(FactError::BeingTornDown(id(1))));
    drop(destroy);
    Ok(import()?)
}

#[test]
fn another_pool_under_a_relinquished_id_is_released_too() -> TestResult {
    let owner = Owner::managing(&[1]);
    let expunged = owner.want(2, &[])[0].cause();
    let latest =
        || owner.registry.release(id(1)).map(|r| (r.pool(), r.cause()));
    owner.registry.adopt(u2(1))?;
    assert_eq!(latest(), Some((pool(1), expunged)));
    owner.registry.adopt(u2_with(1, 2, 2))?;
    let unwanted = ReleaseCause::Unwanted { generation: Generation(2) };
    assert_eq!(latest(), Some((pool(2), unwanted)));
    Ok(())
}

#[test]
fn a_relinquished_pool_is_releasing_again_while_another_id_holds_it()
-> TestResult {
    let (owner, renamed) = (Owner::managing(&[1]), u2_with(2, 1, 2));
    // The proof keeps the new id from being managed, which would end the old release.
    let _proof = outcome(&owner.want(2, &[])[0]);
    want(&owner, 3, std::slice::from_ref(&renamed));
    owner.registry.adopt(renamed)?;
    let destroy = start_destroy(&owner.registry, id(2), DEBUG)?;
    owner.want(4, &[]);

    owner.registry.adopt(u2(1))?;
    let earlier = Wait::EarlierAdoption { disk: id(2), pool: pool(1) };
    assert_eq!(owner.status(1).waiting_for, [earlier]);
    drop(destroy);
    assert_eq!(owner.state(1), "relinquished");
    Ok(())
}

#[test]
fn a_leaving_pool_that_is_found_under_another_id_gets_its_own_release()
-> TestResult {
    let owner = Owner::managing(&[1]);
    let lease = owner.consumer.lease(id(1))?;
    owner.want(2, &[]);
    owner.registry.adopt(u2_with(2, 1, 2))?;
    let release = owner.registry.release(id(2)).unwrap();
    assert_eq!(held_by(&release), ["test: lease"]);
    lease.release();
    assert!(is_relinquished(&release));
    Ok(())
}

#[test]
fn a_retry_forgets_only_its_own_disks_earlier_tries() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let [retried, other] = [1, 2].map(|n| owner.registry.lose(id(n)).unwrap());
    let proof = outcome(&retried);
    owner.registry.adopt(u2(1))?;
    let held = Wait::Proof { disk: id(1), pool: pool(1) };
    assert_eq!(owner.status(1).waiting_for, [held]);
    drop(proof);
    assert_eq!(owner.state(1), "managed");
    assert!(is_relinquished(&other));

    // A removal that awaits its export is not a try.
    owner.want(2, &[2]);
    owner.want(3, &[1, 2]);
    owner.import(1, Ending::Fails)?;
    assert_eq!(owner.exported_through(), Some(1));
    Ok(())
}

#[tokio::test]
async fn an_exported_pool_that_reappears_does_not_disturb_its_successor()
-> TestResult {
    for takes_the_pool in [false, true] {
        let rig = Rig::new().await;
        let (registry, old) = (rig.registry(), rig.sled.spec(rig.id));
        let (release, pools) = (rig.expunge().await, rig.sled.pools().clone());
        let export =
            proof(&release).await.export(async move |p| pools.export(p.pool()));
        export.await??;

        let disk_lease::PoolName::External(old_pool) = old.pool() else {
            unreachable!()
        };
        let new_pool = if takes_the_pool { old_pool } else { id(7).0 };
        let new =
            DiskSpec::u2(id(7), new_pool, old.identity().unwrap().clone());
        let wanted = [new.clone(), rig.sled.spec(rig.other)];
        registry.use_only_these_disks(Generation(3), wanted)?;
        registry.adopt(new)?;
        rig.sled.pools().import(old.pool())?;
        // A first offer reads the mount table.
        registry.offer_dataset(id(7), DEBUG).await?;

        registry.consumer("test").lease(id(7))?.release();
        assert!(registry.release(rig.id).is_none());
        assert_eq!(
            registry.inventory().relinquished_through,
            Some(Generation(3))
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_full_history_drops_its_oldest_disk_that_is_not_needed() -> TestResult
{
    let owner = Owner::managing(&[1, 2, 3]);
    let lease = owner.consumer.lease(id(1))?;
    let [latest, proved, oldest]: [Release; 3] =
        owner.want(2, &[]).try_into().unwrap();
    let held = proof(&proved).await;
    owner.want(3, &Vec::from_iter(10..1032));
    owner.want(4, &[]);
    assert!(is_relinquished(&oldest), "the history has room for 1,024");

    lease.release();
    assert_eq!(outcome(&oldest).unwrap().err(), Some(ReleaseError::Forgotten));
    assert_eq!(owner.registry.inventory().disks.len(), 1024);

    // The disk that was dropped was never exported, and that is not forgotten.
    for proof in [held, proof(&latest).await] {
        proof.export(async |_| Ok::<_, ReleaseError>(())).await??;
    }
    assert_eq!((owner.through(), owner.exported_through()), (Some(4), Some(1)));
    Ok(())
}
