//! Who asks a claim to let go, and how its consumer hears of it.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use disk_lease::{
    Claim, Consumer, ErrorKind, Generation, Holder, ReleaseCause, ReleaseError,
    ReleaseRequest,
};
use futures::{FutureExt, poll};

use crate::support::*;

/// The requests that are waiting now, by key.
fn requests(consumer: &Consumer) -> Vec<(String, ReleaseRequest)> {
    let next = || consumer.next_request().now_or_never();
    let by_key =
        |(claim, request): (Claim, _)| (claim.key().to_owned(), request);
    std::iter::from_fn(next).map(by_key).collect()
}

fn leaving(disk: u128, cause: ReleaseCause) -> ReleaseRequest {
    ReleaseRequest::Disk { disk: id(disk), cause }
}

#[tokio::test]
async fn a_destroy_is_refused_by_a_claim_and_does_not_ask_it() -> TestResult {
    let rig = Rig::new().await;
    let (vms, zvol) = (rig.registry().consumer("vms"), DEBUG.child("vol")?);
    let pending = vms.prepare_zone_claim("oxz_vm")?;
    let vm =
        pending.with_volume(&rig.sled.location(rig.id, zvol.clone()))?.begin();
    let mut requested = pin!(vm.release_requested());
    for (name, timeout) in
        [(&zvol, Duration::ZERO), (&zvol, PATIENCE), (&DEBUG, PATIENCE)]
    {
        let destroy = async |_: &_| Err::<(), _>("it was called");
        let call = rig.registry().destroy_dataset(
            rig.id,
            name.clone(),
            timeout,
            destroy,
        );
        let Some(Err(ReleaseError::Claimed(blockers))) = call.now_or_never()
        else {
            panic!("it was not refused at once");
        };
        assert_eq!(describe(&blockers.holders), ["vms: claim oxz_vm"]);
        assert!(
            poll!(&mut requested).is_pending() && requests(&vms).is_empty()
        );
    }
    assert!(rig.log.find("dataset is draining").is_empty());

    // The control: an explicit withdrawal does ask.
    rig.registry().withdraw_dataset(rig.id, DEBUG)?;
    let request = ReleaseRequest::Withdrawal { disk: rig.id, dataset: DEBUG };
    assert_eq!(requested.await, Some(request));
    Ok(())
}

#[tokio::test]
async fn a_destroy_asks_files_only_if_it_will_wait_for_them() -> TestResult {
    let rig = Rig::new().await;
    let (registry, lease) = (rig.registry(), rig.lease("test"));
    let debug = lease.disk().dataset(DEBUG)?;
    let mut requested = pin!(debug.release_requested());
    let free = start_destroy(registry, rig.id, DEBUG)?;
    assert!(poll!(&mut requested).is_pending());
    free.end(Ending::Fails);

    let file = debug.join("file")?.create().await?;
    let busy = start_destroy(registry, rig.id, DEBUG).err();
    assert!(matches!(busy, Some(ReleaseError::Busy(_))));
    let converted = std::io::Error::from(busy.unwrap());
    assert_eq!(converted.kind(), std::io::ErrorKind::ResourceBusy);
    assert!(poll!(&mut requested).is_pending());

    let destroy = async |_: &_| Ok::<_, ()>(());
    let (destroyed, request) = tokio::join!(
        registry.destroy_dataset(rig.id, DEBUG, PATIENCE, destroy),
        async {
            let upload =
                debug.run_until_release_requested(std::future::pending::<()>());
            assert_eq!(kind(upload.await), ErrorKind::Withdrawn);
            let request = requested.await;
            drop(file);
            request
        }
    );
    assert_eq!(
        request,
        ReleaseRequest::Destroy { disk: rig.id, dataset: DEBUG }
    );
    assert_eq!(destroyed, Ok(Ok(())));
    Ok(())
}

#[tokio::test]
async fn one_wait_covers_every_part_and_holds_nothing() -> TestResult {
    for (disk, dataset) in
        [(1, None), (2, None), (1, Some(ZONE)), (2, Some(DEBUG))]
    {
        let owner = Owner::managing(&[1, 2, 3]);
        let root = owner.consumer.location(id(1), ZONE)?;
        let pending = owner.consumer.prepare_claim("vm", &root)?;
        let pending =
            pending.with_volume(&owner.consumer.location(id(2), DEBUG)?)?;
        let early = tokio::spawn(pending.release_requested());
        let claim = pending.begin();
        let mut unpolled = Box::pin(claim.release_requested());
        owner.want(2, &[1, 2]);
        owner.registry.withdraw_dataset(id(1), DEBUG)?;
        assert!(poll!(&mut unpolled).is_pending());
        assert_eq!(claim.release_request(), None);

        let request = match dataset {
            Some(dataset) => {
                owner.registry.withdraw_dataset(id(disk), dataset.clone())?;
                ReleaseRequest::Withdrawal { disk: id(disk), dataset }
            }
            None => leaving(disk, owner.registry.lose(id(disk))?.cause()),
        };
        assert_eq!(soon(early).await?, Some(request.clone()));
        assert_eq!(claim.release_request(), Some(request));
        claim.retract();
        assert!(owner.want(3, &[]).iter().all(is_relinquished));
        assert_eq!(unpolled.await, None);
    }
    Ok(())
}

#[tokio::test]
async fn a_wait_ends_when_its_claim_does() -> TestResult {
    let owner = Owner::managing(&[1]);
    let claim = owner.claim(1, "zone")?;
    let pending = owner.consumer.prepare_claim("pending", &claim.location())?;
    let waits = [
        tokio::spawn(claim.release_requested()),
        tokio::spawn(pending.release_requested()),
    ];
    tokio::task::yield_now().await;
    assert!(waits.iter().all(|wait| !wait.is_finished()));
    let _other_handle = claim.clone();
    claim.retract();
    drop(pending);
    for wait in waits {
        assert_eq!(soon(wait).await?, None);
    }
    Ok(())
}

#[tokio::test]
async fn a_manager_hears_each_request_once_and_chooses_its_retry() -> TestResult
{
    let owner = Owner::managing(&[1, 2]);
    let (_a, _elsewhere) = (owner.claim(1, "a")?, owner.claim(2, "c")?);
    drop(owner.claim(1, "no handle")?);
    let root = owner.consumer.location(id(1), ZONE)?;
    let late = owner.consumer.prepare_claim("late", &root)?;
    _ = owner.registry.consumer("other").prepare_claim("other", &root)?.begin();
    let mut first = pin!(owner.consumer.next_request());
    assert!(poll!(&mut first).is_pending());

    let expunged = leaving(1, owner.want(2, &[2])[0].cause());
    let (a, request) = soon(first).await;
    assert_eq!((a.key(), &request), ("a", &expunged));
    assert_eq!(
        requests(&owner.consumer),
        [("no handle".into(), expunged.clone())]
    );

    // Halts have failed, and other things change. Nobody is asked again.
    owner.want(3, &[2]);
    owner.registry.lose(id(1))?;
    let mut next = pin!(owner.consumer.next_request());
    assert!(poll!(&mut next).is_pending());
    let _late = late.begin();
    assert_eq!(soon(next).await.0.key(), "late");

    a.ask_again_after(Duration::from_millis(1));
    let (again, request) = soon(owner.consumer.next_request()).await;
    assert_eq!((again.key(), request), ("a", expunged));
    assert_eq!(requests(&owner.consumer), []);
    Ok(())
}

#[test]
fn each_new_reason_is_a_new_request() -> TestResult {
    let owner = Owner::managing(&[1]);
    let _zone = owner.claim(1, "zone")?;
    let only = |cause| [("zone".to_owned(), leaving(1, cause))];
    for _ in 0..2 {
        owner.registry.lose(id(1))?;
        assert_eq!(requests(&owner.consumer), only(ReleaseCause::Lost));
        owner.registry.adopt(u2(1))?;
        assert_eq!(requests(&owner.consumer), []);
    }

    // A manager may ride out a loss, and must then hear of the expungement.
    owner.registry.fail(id(1), "faulted")?;
    assert_eq!(requests(&owner.consumer), only(ReleaseCause::Failed));
    owner.want(2, &[]);
    let expunged = ReleaseCause::Expunged { generation: Generation(2) };
    assert_eq!(requests(&owner.consumer), only(expunged));
    Ok(())
}

#[tokio::test]
async fn a_failed_start_is_retracted_once_its_zone_is_gone() -> TestResult {
    let owner = Owner::managing(&[1]);
    let starting = owner.claim(1, "starting")?;
    for key in ["gone", "installed", "unknown", "gone too"] {
        drop(owner.claim(1, key)?);
    }
    let has_handle =
        |holder| matches!(holder, Holder::Claim { has_handle: true, .. });
    let handles =
        Vec::from_iter(owner.status(1).holders.into_iter().map(has_handle));
    assert_eq!(handles, [true, false, false, false, false]);
    assert!(
        owner.status(1).holders[1].to_string().ends_with("no handle is left")
    );

    // Earlier tries are not looked into while a retry is under way.
    drop((owner.claim(1, "starting")?, owner.claim(1, "gone")?));
    let exists = async |claim: &Claim| match claim.key() {
        "starting" => panic!("the zone may be being installed"),
        "unknown" => Err("zoneadm failed"),
        key => Ok(key == "installed"),
    };
    assert_eq!(
        owner.consumer.reconcile_claims(exists).await,
        Err("zoneadm failed")
    );
    let release = owner.want(2, &[]).remove(0);
    let standing = ["starting", "installed", "unknown", "starting"];
    assert_eq!(
        held_by(&release),
        standing.map(|key| format!("test: claim {key}"))
    );

    drop(starting);
    owner
        .consumer
        .reconcile_claims(async |_| Ok::<_, ErrorKind>(false))
        .await?;
    assert!(is_relinquished(&release));
    Ok(())
}

#[tokio::test]
async fn an_old_answer_retracts_no_use_that_began_after_it() -> TestResult {
    let rig = Rig::new().await;
    let zones = rig.registry().consumer("zones");
    let begin = |key: &str| zones.prepare_zone_claim(key).map(|p| p.begin());
    for key in ["claimed anew", "found", "inspected", "kept", "unused"] {
        drop(begin(key)?);
    }
    let kept = std::sync::OnceLock::new();
    // No zone is there when the question is asked, and then something happens.
    let exists = async |claim: &Claim| {
        match claim.key() {
            "claimed anew" => drop(begin(claim.key())?),
            // Another task could boot the zone by name, with no call to us.
            "found" => drop(zones.claims()),
            "inspected" => _ = claim.path().await?,
            "kept" => kept.set(claim.clone()).unwrap(),
            _ => {}
        }
        anyhow::Ok(false)
    };
    zones.reconcile_claims(exists).await?;
    let keys = || {
        BTreeSet::from_iter(zones.claims().iter().map(|c| c.key().to_owned()))
    };
    assert!(
        keys().iter().eq(["claimed anew", "found", "kept"]),
        "{:?}",
        keys()
    );

    drop(kept);
    zones.reconcile_claims(async |_| anyhow::Ok(false)).await?;
    assert!(keys().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_claim_with_another_root_does_not_shield_a_failed_start() -> TestResult
{
    let owner = Owner::managing(&[1]);
    let root = owner.consumer.location(id(1), DEBUG)?;
    // A key is checked only against the claims that have begun.
    let pending = owner.consumer.prepare_claim("zone", &root)?;
    drop(owner.claim(1, "zone")?);
    let retry = pending.begin();
    let exists = async |claim: &Claim| anyhow::Ok(claim.location() == root);
    owner.consumer.reconcile_claims(exists).await?;
    assert_eq!(owner.consumer.claims(), [retry]);
    Ok(())
}

#[tokio::test]
async fn a_zone_that_restarts_during_a_reconciliation_is_skipped() -> TestResult
{
    let owner = Owner::managing(&[1]);
    drop((owner.claim(1, "a")?, owner.claim(1, "b")?));
    let retry = std::sync::OnceLock::new();
    let exists = async |claim: &Claim| {
        assert_eq!(claim.key(), "a");
        retry.set(owner.claim(1, "b")?).unwrap();
        anyhow::Ok(false)
    };
    owner.consumer.reconcile_claims(exists).await?;
    assert_eq!(describe(&owner.status(1).holders), ["test: claim b"; 2]);
    Ok(())
}

#[tokio::test]
async fn retries_do_not_multiply_when_two_disks_leave() -> TestResult {
    let owner = Owner::managing(&[1, 2]);
    let [root, volume] =
        [1, 2].map(|n| owner.consumer.location(id(n), ZONE).unwrap());
    let vm = owner
        .consumer
        .prepare_claim("vm", &root)?
        .with_volume(&volume)?
        .begin();
    let other = owner.claim(1, "other")?;
    owner.want(2, &[]);
    assert_eq!(requests(&owner.consumer).len(), 2);

    // Only the last call counts. The timer runs in order, so once `other` is
    // asked again, the first call's delay has passed.
    vm.ask_again_after(Duration::from_millis(200));
    vm.ask_again_after(Duration::MAX);
    other.ask_again_after(Duration::from_millis(201));
    assert_eq!(soon(owner.consumer.next_request()).await.0, other);
    assert_eq!(requests(&owner.consumer), []);
    Ok(())
}

#[tokio::test]
async fn a_volume_covers_the_datasets_nested_in_it_and_a_root_does_not()
-> TestResult {
    let owner = Owner::managing(&[1]);
    let [root, volume] =
        [ZONE, DEBUG].map(|name| owner.consumer.location(id(1), name).unwrap());
    let zone = owner
        .consumer
        .prepare_claim("zone", &root)?
        .with_volume(&volume)?
        .begin();
    let destroy = |name| start_destroy(&owner.registry, id(1), name).err();
    assert!(matches!(
        destroy(DEBUG.child("regions")?),
        Some(ReleaseError::Claimed(_))
    ));
    assert_eq!(destroy(ZONE.child("other")?), None);

    owner.registry.withdraw_dataset(id(1), ZONE.child("other")?)?;
    assert_eq!(zone.release_request(), None);
    let dataset = DEBUG.child("regions")?;
    owner.registry.withdraw_dataset(id(1), dataset.clone())?;
    let request = ReleaseRequest::Withdrawal { disk: id(1), dataset };
    assert_eq!(soon(zone.release_requested()).await, Some(request));
    Ok(())
}

#[tokio::test]
async fn a_withdrawals_request_is_neither_repeated_nor_replaced() -> TestResult
{
    let owner = Owner::managing(&[1]);
    let (_zone, lease) =
        (owner.claim(1, "zone")?, owner.consumer.lease(id(1))?);
    owner.offer(id(1), DEBUG)?;
    let debug = lease.disk().dataset(DEBUG)?;
    for expected in [1, 0] {
        owner.registry.withdraw_dataset(id(1), ZONE)?;
        assert_eq!(requests(&owner.consumer).len(), expected);
    }
    owner.registry.withdraw_dataset(id(1), DEBUG)?;
    let fail = async |_: &_| Err::<(), _>(());
    _ = owner.registry.destroy_dataset(id(1), DEBUG, PATIENCE, fail).await?;
    let request = ReleaseRequest::Withdrawal { disk: id(1), dataset: DEBUG };
    assert_eq!(debug.release_requested().await, request);
    Ok(())
}
