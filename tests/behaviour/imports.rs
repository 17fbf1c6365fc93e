//! Importing a pool, and disks that fail or die.

use std::pin::pin;

use disk_lease::{
    DiskState, ErrorKind, FactError, Generation, ReleaseCause, ReleaseError,
    Removal, Wait,
};
use futures::poll;

use crate::support::*;

fn wanting(disks: &[u128]) -> Owner {
    let owner = Owner::managing(&[]);
    owner.want(2, disks);
    owner
}

/// The timer runs in order, so once a later fence is overdue, all of them are.
async fn until_fences_are_overdue() {
    let later = Rig::new().await;
    let _destroy = start_destroy(later.registry(), later.id, DEBUG).unwrap();
    later.registry().lose(later.id).unwrap().fence();
    until(|| !later.log.find("disk is stuck").is_empty()).await;
}

fn failed(reason: &str) -> DiskState {
    DiskState::Failed { reason: reason.into() }
}

#[test]
fn a_disk_that_is_removed_during_its_import_waits_for_it() -> TestResult {
    for ending in [Ending::Succeeds, Ending::Fails, Ending::Panics] {
        let owner = wanting(&[1]);
        let import = start_import(&owner.registry, u2(1))?;
        assert_eq!(owner.status(1).state, DiskState::Importing);
        assert_eq!(kind(owner.consumer.lease(id(1))), ErrorKind::Pending);

        let release = owner.want(3, &[]).remove(0);
        release.fence();
        assert!(!is_relinquished(&release));
        assert_eq!(owner.status(1).waiting_for, [Wait::Import]);
        assert_eq!(owner.through(), Some(2));
        import.end(ending);
        assert!(is_relinquished(&release));
        assert_eq!(
            (&*owner.state(1), owner.through()),
            ("relinquished", Some(3))
        );
    }
    Ok(())
}

#[test]
fn a_disk_that_is_wanted_anew_during_its_import_is_managed() -> TestResult {
    let owner = wanting(&[1]);
    let import = start_import(&owner.registry, u2(1))?;
    let release = owner.want(3, &[]).remove(0);
    owner.want(4, &[1]);
    import.end(Ending::Succeeds);
    assert_eq!(owner.state(1), "managed");
    assert_eq!(outcome(&release).unwrap().err(), Some(ReleaseError::BackInUse));
    Ok(())
}

#[test]
fn a_pool_is_not_imported_unwanted_or_beside_a_proof() -> TestResult {
    let owner = Owner::managing(&[1]);
    let release = owner.want(2, &[]).remove(0);
    let refusal = || start_import(&owner.registry, u2(1)).err();
    assert_eq!(refusal(), Some(FactError::NotWanted(id(1))));
    let proof = outcome(&release).unwrap()?;
    owner.want(3, &[1]);
    assert_eq!(refusal(), Some(FactError::BeingTornDown(id(1))));
    drop(proof);

    let _import = start_import(&owner.registry, u2(1))?;
    assert!(outcome(&release).is_none());
    Ok(())
}

#[test]
fn a_failure_is_not_a_loss_and_can_be_retried_for_ever() -> TestResult {
    let owner = wanting(&[1, 2]);
    owner.want(3, &[1]);
    drop(start_import(&owner.registry, u2(1))?);
    assert_eq!(owner.status(1).state, failed("its import did not return"));
    for _ in 0..1_100 {
        owner.import(1, Ending::Fails)?;
    }
    assert_eq!(owner.status(1).state, failed("it failed"));
    assert_eq!(
        owner.registry.release(id(1)).unwrap().cause(),
        ReleaseCause::Failed
    );
    assert!(owner.consumer.lease(id(1)).unwrap_err().is_unavailable());
    // The retries have not pushed other disks out of the history.
    assert_eq!(owner.state(2), "relinquished");

    owner.import(1, Ending::Succeeds)?;
    assert_eq!(owner.state(1), "managed");
    Ok(())
}

#[test]
fn a_failed_disk_drains_and_returns_with_its_claims() -> TestResult {
    let owner = Owner::managing(&[1]);
    let zone = owner.claim(1, "zone")?;
    let release = owner.registry.fail(id(1), "faulted")?;
    assert_eq!(owner.status(1).state, failed("faulted"));
    assert_eq!(held_by(&release), ["test: claim zone"]);
    assert!(zone.release_request().is_some());

    let import = start_import(&owner.registry, u2(1))?;
    assert_eq!(owner.state(1), "importing");
    import.end(Ending::Succeeds);
    assert_eq!(owner.state(1), "managed");
    assert!(zone.release_request().is_none());
    Ok(())
}

#[test]
fn a_disk_that_failed_before_the_first_intent_awaits_export() -> TestResult {
    let owner = Owner::restarted();
    owner.recovery().finish();
    owner.import(1, Ending::Fails)?;
    assert_eq!(owner.want(1, &[]).len(), 1);
    assert_eq!(owner.state(1), "relinquished");
    assert_eq!(owner.exported_through(), None);
    Ok(())
}

#[test]
fn a_missing_disk_can_be_reported_on_every_pass() -> TestResult {
    let owner = wanting(&[1, 2]);
    let report = || -> Result<_, FactError> {
        let lost = owner.registry.lose(id(1))?;
        owner.registry.fail(id(2), "no key")?;
        Ok((lost.cause(), owner.registry.inventory()))
    };
    assert_eq!(report()?, report()?);
    assert_eq!([1, 2].map(|n| owner.state(n)), ["relinquished", "failed"]);
    assert_eq!(owner.through(), Some(2));
    Ok(())
}

#[tokio::test]
async fn a_dead_disk_is_stuck_once_it_is_overdue_and_unclaimed() -> TestResult {
    let rig = Rig::new().await;
    let state = || rig.registry().disk_status(rig.id).unwrap().state;
    let claim = path(&rig.lease("zones"), "zone").prepare_claim("zone")?;
    let stall = rig.stall().await;
    let release = rig.expunge().await;
    release.fence();
    let mut flush = pin!(rig.registry().flush());
    assert!(poll!(&mut flush).is_pending());

    drop(claim);
    rig.registry().fail(rig.id, "suspended")?;
    soon(flush).await;
    let cause = release.cause();
    assert!(matches!(state(), DiskState::Stuck { cause: c, .. } if c == cause));
    let progress = rig.registry().inventory().progress(rig.id, Generation(2));
    assert_eq!(progress, Removal::Stuck);
    assert!(!is_relinquished(&release));
    assert_eq!(
        rig.registry().inventory().relinquished_through,
        Some(Generation(1))
    );

    // A disk that is not known to be dead is only slow.
    rig.registry().adopt(rig.sled.spec(rig.id))?;
    assert!(matches!(state(), DiskState::Releasing { fenced: true, .. }));
    rig.registry().lose(rig.id)?;
    assert!(matches!(state(), DiskState::Stuck { .. }));
    drop(stall);
    drop(proof(&release).await);
    Ok(())
}

#[tokio::test]
async fn a_dead_disk_that_is_claimed_or_not_fenced_is_not_stuck() -> TestResult
{
    let rig = Rig::new().await;
    let claim = path(&rig.lease("zones"), "zone").prepare_claim("zone")?;
    let (_stall, _unfenced) = (rig.stall().await, rig.lease_other());
    rig.registry().lose(rig.other)?;
    rig.registry().lose(rig.id)?.fence();

    until_fences_are_overdue().await;

    let states = || {
        let disks = rig.registry().inventory().disks.into_iter();
        Vec::from_iter(disks.map(|disk| disk.state.to_string()))
    };
    assert_eq!(states(), ["releasing", "releasing"]);
    drop(claim);
    assert_eq!(states(), ["stuck", "releasing"]);
    Ok(())
}

#[tokio::test]
async fn whatever_else_holds_a_dead_disk_past_its_deadline_makes_it_stuck()
-> TestResult {
    for holder in ["command", "import", "destroy"] {
        let rig = Rig::new().await;
        let (registry, lease) = (rig.registry(), rig.lease("test"));
        let (mut child, mut call) = (None, None);
        match holder {
            "command" => {
                child = Some(
                    lease.disk().command("sleep").arg("600").spawn().await?,
                )
            }
            "import" => {
                call = Some(start_import(registry, rig.sled.spec(rig.id))?)
            }
            _ => call = Some(start_destroy(registry, rig.id, DEBUG)?),
        }
        let release = rig.expunge().await;
        registry.lose(rig.id)?.fence();
        until(|| !rig.log.find("disk is stuck").is_empty()).await;
        let progress = || registry.inventory().progress(rig.id, Generation(2));
        assert!(progress() == Removal::Stuck && !is_relinquished(&release));

        child.map(|child| child.kill()).transpose()?;
        drop(call);
        drop(proof(&release).await);
        assert_eq!(progress(), Removal::Relinquished);
    }
    Ok(())
}

#[tokio::test]
async fn a_disk_that_flaps_after_its_fence_is_stuck() -> TestResult {
    let rig = Rig::new().await;
    let _stall = rig.stall().await;
    rig.registry().lose(rig.id)?.fence();
    rig.registry().adopt(rig.sled.spec(rig.id))?;

    until_fences_are_overdue().await;

    let state = || rig.registry().disk_status(rig.id).unwrap().state;
    assert_eq!(state(), DiskState::Pending);
    rig.registry().lose(rig.id)?;
    assert!(matches!(state(), DiskState::Stuck { .. }));
    Ok(())
}

#[tokio::test]
async fn a_failure_is_logged_once_for_each_reason() -> TestResult {
    let rig = Rig::new().await;
    for reason in ["no key", "no key", "faulted"] {
        rig.registry().fail(rig.id, reason)?;
    }
    let logged = rig.log.find("disk has failed");
    let reasons = Vec::from_iter(logged.iter().map(|e| &e.values["reason"]));
    assert_eq!(reasons, ["\"no key\"", "\"faulted\""]);
    Ok(())
}

#[tokio::test]
async fn a_loss_reaches_an_earlier_adoption_only_of_the_same_disk() -> TestResult
{
    for (wanted_anew, is_stuck) in [(u2(1), true), (u2_with(1, 2, 2), false)] {
        let rig = Rig::new().await;
        let (registry, recovery) = rig.sled.pools().registry(&rig.log.logger());
        recovery.finish();
        registry.use_only_these_disks(Generation(1), [u2(1)])?;
        registry.adopt(u2(1))?;
        let _destroy = start_destroy(&registry, id(1), DEBUG)?;
        registry.use_only_these_disks(Generation(2), [])?[0].fence();
        registry.use_only_these_disks(Generation(3), [wanted_anew.clone()])?;
        registry.adopt(wanted_anew)?;
        until_fences_are_overdue().await;
        registry.lose(id(1))?;
        assert_eq!(rig.log.find("disk is stuck").len(), usize::from(is_stuck));
    }
    Ok(())
}

#[tokio::test]
async fn fencing_a_stuck_disk_again_does_not_restart_its_deadline() -> TestResult
{
    let rig = Rig::new().await;
    let _destroy = start_destroy(rig.registry(), rig.id, DEBUG)?;
    let release = rig.registry().lose(rig.id)?;
    let mut watch = rig.registry().watch();
    release.fence();
    let is_stuck = || {
        rig.registry().disk_status(rig.id).unwrap().state.to_string() == "stuck"
    };
    while !is_stuck() {
        soon(watch.changed()).await;
    }
    release.fence();
    assert!(is_stuck());
    Ok(())
}

#[test]
fn a_disk_that_is_wanted_anew_fails_under_a_release_of_its_own() -> TestResult {
    let owner = Owner::managing(&[1]);
    owner.want(2, &[]);
    assert!(matches!(
        owner.registry.lose(id(1))?.cause(),
        ReleaseCause::Expunged { .. }
    ));
    owner.want(3, &[1]);
    assert_eq!(
        owner.registry.fail(id(1), "no key")?.cause(),
        ReleaseCause::Failed
    );
    assert_eq!(owner.status(1).state, failed("no key"));
    Ok(())
}
