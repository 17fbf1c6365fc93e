//! Destroying datasets and exporting pools.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::time::Duration;

use disk_lease::{
    DatasetName, ErrorKind, FactError, Generation, Release, ReleaseError,
    Relinquished, Removal, Wait, Withdrawn,
};
use futures::poll;

use crate::support::*;

const NOW: Duration = Duration::ZERO;

fn datasets(rig: &Rig) -> (Vec<DatasetName>, Vec<DatasetName>) {
    let status = rig.registry().disk_status(rig.id).unwrap();
    (
        status.datasets,
        status.withdrawals.into_iter().map(|w| w.dataset).collect(),
    )
}

async fn succeed<Proof>(_: &Proof) -> io::Result<()> {
    Ok(())
}

/// For a bare registry, whose pools are never mounted.
async fn export(release: &Release) {
    proof(release).await.export(succeed).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_destroy_that_does_not_succeed_leaves_no_trace() -> TestResult {
    let rig = Rig::new().await;
    let (registry, lease) = (rig.registry(), rig.lease("test"));
    registry.offer_dataset(rig.id, DEBUG.child("inner")?).await?;
    let before = datasets(&rig);
    let is_usable =
        || lease.disk().dataset(DEBUG).is_ok() && datasets(&rig) == before;

    for ending in [Ending::Fails, Ending::Panics] {
        let destroy = start_destroy(registry, rig.id, DEBUG)?;
        assert_eq!(kind(lease.disk().dataset(DEBUG)), ErrorKind::Withdrawn);
        let offer = registry.offer_dataset(rig.id, DEBUG).await;
        assert_eq!(offer, Err(FactError::ProofHeld(DEBUG)));
        destroy.end(ending);
        assert!(is_usable());
    }

    let hang = async |_: &Withdrawn| pending::<io::Result<()>>().await;
    let _file = path(&lease, "file").create().await?;
    let busy = registry.destroy_dataset(rig.id, DEBUG, NOW, hang).await;
    assert!(matches!(busy, Err(ReleaseError::Busy(blockers))
        if describe(&blockers.holders) == ["test: lease, file file"]));
    assert!(is_usable());
    {
        let mut waiting =
            pin!(registry.destroy_dataset(rig.id, DEBUG, PATIENCE, hang));
        assert!(poll!(&mut waiting).is_pending() && !is_usable());
        let offer = registry.offer_dataset(rig.id, DEBUG).await;
        assert_eq!(offer, Err(FactError::ProofHeld(DEBUG)));
    }
    assert!(is_usable());

    let unknown = registry.destroy_dataset(id(7), DEBUG, NOW, hang).await;
    assert_eq!(unknown.unwrap_err(), FactError::NotAdopted(id(7)).into());
    Ok(())
}

#[tokio::test]
async fn a_failed_destroy_does_not_undo_another_withdrawal() -> TestResult {
    let rig = Rig::new().await;
    let fail = async |_: &Withdrawn| Err::<(), _>(());
    let destroy =
        |name| rig.registry().destroy_dataset(rig.id, name, NOW, fail);
    rig.registry().withdraw_dataset(rig.id, DEBUG)?;
    let other = start_destroy(rig.registry(), rig.id, ZONE)?;

    assert_eq!([destroy(DEBUG).await?, destroy(ZONE).await?], [Err(()); 2]);
    assert_eq!(datasets(&rig).1, [DEBUG, ZONE]);
    drop(other);
    assert_eq!(datasets(&rig).1, [DEBUG]);
    Ok(())
}

#[tokio::test]
async fn a_destroyed_name_is_as_if_never_offered_or_withdrawn() -> TestResult {
    let rig = Rig::new().await;
    let (registry, lease) = (rig.registry(), rig.lease("test"));
    let (debug, before) = (lease.disk().dataset(DEBUG)?, datasets(&rig));
    registry.offer_dataset(rig.id, DEBUG.child("a/offered")?).await?;
    let [inner, _, _sibling] = ["a/b", "a/c", "ab"].map(|name| {
        registry.withdraw_dataset(rig.id, DEBUG.child(name).unwrap()).unwrap()
    });
    let held = start_destroy(registry, rig.id, DEBUG.child("a/c")?)?;

    let name = async |proof: &Withdrawn| Ok::<_, ()>(proof.zfs_name());
    let destroyed =
        registry.destroy_dataset(rig.id, DEBUG.child("a")?, NOW, name);
    assert_eq!(
        destroyed.await?,
        Ok(format!("{}/a", debug.location().zfs_name()))
    );
    debug.nested("a/b")?;
    assert_eq!(inner.withdrawn().await.err(), Some(ReleaseError::BackInUse));
    assert_eq!(kind(debug.nested("a/c")), ErrorKind::Withdrawn);
    drop(held);
    assert_eq!(datasets(&rig), (before.0, vec![DEBUG.child("ab")?]));

    registry.destroy_dataset(rig.id, DEBUG, NOW, succeed).await??;
    assert_eq!(kind(lease.disk().dataset(DEBUG)), ErrorKind::NotOffered);
    Ok(())
}

/// `zfs destroy` uses the pool, though it holds no lease and opens no file.
#[tokio::test]
async fn a_disk_is_not_relinquished_while_a_dataset_is_destroyed() -> TestResult
{
    for is_expunged_first in [false, true] {
        let rig = Rig::with(|_| {}).await;
        let lease = rig.lease("test");
        if is_expunged_first {
            rig.expunge().await;
        }
        let destroy = start_destroy(rig.registry(), rig.id, DEBUG)?;
        destroy.cancel();
        let release = rig.expunge().await;
        lease.release();

        let Err(ReleaseError::TimedOut(blockers)) =
            release.relinquished_within(NOW).await
        else {
            panic!("a false proof");
        };
        assert_eq!(
            blockers.to_string(),
            "waiting for the owner to finish destroying crypt/debug"
        );
        let through = rig.registry().inventory().relinquished_through;
        assert_eq!(through, Some(Generation(1)));
        drop(destroy);
        drop(proof(&release).await);
    }
    Ok(())
}

#[tokio::test]
async fn a_disk_is_exported_only_once_the_mount_table_agrees() -> TestResult {
    let rig = Rig::new().await;
    let release = rig.expunge().await;
    let progress = || {
        let inventory = rig.registry().inventory();
        (inventory.progress(rig.id, Generation(2)), inventory.exported_through)
    };
    let not_yet = (Removal::Relinquished, Some(Generation(1)));

    let refused = proof(&release).await.export(async |_| Err("busy")).await?;
    assert_eq!((refused, progress()), (Err("busy"), not_yet));
    let lie = proof(&release).await.export(succeed).await.unwrap_err();
    assert_eq!(
        (lie, progress()),
        (ReleaseError::StillMounted(release.pool()), not_yet)
    );

    let pools = rig.sled.pools().clone();
    let export = async move |proof: &Relinquished| pools.export(proof.pool());
    proof(&release).await.export(export).await??;
    assert_eq!(progress(), (Removal::Exported, Some(Generation(2))));
    let again = proof(&release).await.export(async |_| Err("called twice"));
    assert_eq!(again.await?, Ok(()));
    assert_eq!(rig.log.find("disk is exported").len(), 1);

    rig.sled.restore(rig.id).await;
    path(&rig.lease("test"), "file").write("back").await?;
    assert_eq!(progress(), (Removal::Wanted, Some(Generation(3))));
    Ok(())
}

#[tokio::test]
async fn a_pool_that_is_found_after_its_export_is_exported_again() -> TestResult
{
    let owner = Owner::managing(&[1]);
    let first = owner.want(2, &[]).remove(0);
    export(&first).await;
    let stale = proof(&first).await;
    owner.registry.adopt(u2(1))?;
    assert_eq!(
        (&*owner.state(1), owner.exported_through()),
        ("relinquished", None)
    );
    let again = stale.export(async |_| Err("it was called"));
    assert_eq!(again.await?, Err("it was called"));
    export(&first).await;
    assert_eq!(
        (&*owner.state(1), owner.exported_through()),
        ("exported", Some(2))
    );
    Ok(())
}

#[tokio::test]
async fn a_pool_adopted_during_its_export_is_not_managed() -> TestResult {
    let owner = Owner::managing(&[1]);
    let proof = proof(&owner.want(2, &[])[0]).await;
    owner.want(3, &[1]);
    let registry = owner.registry.clone();
    proof.export(async move |_| registry.adopt(u2(1))).await??;
    assert_eq!(owner.status(1).waiting_for, [Wait::Adoption]);
    owner.import(1, Ending::Succeeds)?;
    assert_eq!(owner.state(1), "managed");
    Ok(())
}

#[tokio::test]
async fn a_failed_disks_export_counts_for_its_expungement() -> TestResult {
    let owner = Owner::managing(&[1]);
    export(&owner.registry.fail(id(1), "faulted")?).await;
    assert_eq!(owner.want(2, &[]).len(), 1);
    assert_eq!(
        (&*owner.state(1), owner.exported_through()),
        ("exported", Some(2))
    );
    Ok(())
}

#[tokio::test]
async fn a_held_disk_does_not_hold_back_the_answer_for_another() -> TestResult {
    let owner = Owner::restarted();
    let progress = |disk, generation| {
        owner.registry.inventory().progress(id(disk), Generation(generation))
    };
    owner.want(1, &[1, 2, 3]);
    owner.registry.adopt(u2(1))?;
    assert_eq!(progress(1, 1), Removal::NotApplied);
    owner.recovery().finish();
    let _stuck = owner.consumer.lease(id(1))?;
    owner.want(2, &[2, 3]);
    export(&owner.want(3, &[3])[0]).await;
    // Being let go is not being removed.
    owner.registry.lose(id(3))?;

    assert_eq!((owner.through(), owner.exported_through()), (Some(1), Some(1)));
    use Removal::*;
    assert_eq!(
        [1, 2, 3, 4].map(|n| progress(n, 3)),
        [Releasing, Exported, Wanted, Unknown]
    );
    assert_eq!(progress(2, 4), NotApplied);
    Ok(())
}

#[tokio::test]
async fn a_dataset_that_is_being_destroyed_is_neither_listed_nor_chosen()
-> TestResult {
    let rig = Rig::new().await;
    let _destroy = start_destroy(rig.registry(), rig.id, DEBUG)?;
    assert!(!datasets(&rig).0.contains(&DEBUG));
    assert_eq!(
        rig.registry().consumer("test").watch(DEBUG).disks(),
        [rig.other]
    );
    Ok(())
}

#[tokio::test]
async fn a_disk_that_is_forgotten_before_its_export_still_counts() {
    for is_first_exported in [true, false] {
        let owner = Owner::managing(&[0]);
        for n in 1..1030 {
            let release = owner.want(n + 1, &[n.into()]).remove(0);
            if n > 1 || is_first_exported {
                export(&release).await;
            }
        }
        assert!(owner.registry.disk_status(id(0)).is_none());
        let expected = if is_first_exported { 1030 } else { 1 };
        assert_eq!(owner.exported_through(), Some(expected));
    }
}

#[tokio::test]
async fn a_pool_has_one_export_at_a_time_whichever_release_asks() -> TestResult
{
    let owner = Owner::managing(&[1]);
    let releases = [owner.registry.lose(id(1))?, owner.want(2, &[]).remove(0)];
    let [lost, expunged] = releases.map(|r| outcome(&r).unwrap().unwrap());
    let first = Underway::start(|work| lost.export(async |_| work.run().await));
    let second = tokio::spawn(expunged.export(async |_| Ok::<_, ()>(())));
    // On one thread, these turns would be enough for the second to end.
    for _ in 0..8 {
        tokio::task::yield_now().await;
    }
    assert!(!second.is_finished());
    first.map_err(drop).expect("the closure is called").end(Ending::Fails);
    assert_eq!(soon(second).await??, Ok(()));
    Ok(())
}
