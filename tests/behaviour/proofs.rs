//! No old scan is trusted: a proof rests on one made for it.

use std::fs::File;
use std::pin::pin;
use std::time::Duration;

use disk_lease::{
    AuditReport, Blockers, DiskState, FactError, Generation, Holder,
    ReleaseError, Wait,
};
use futures::{FutureExt, poll};

use crate::support::*;

const LONG: Duration = Duration::from_secs(600);

async fn audited() -> Rig {
    Rig::with(|_| {}).await
}

fn open(rig: &Rig) -> File {
    File::create(rig.dir.join("by hand")).unwrap()
}

fn names_us(holders: &[Holder]) -> bool {
    let us = std::process::id();
    holders
        .iter()
        .any(|h| matches!(h, Holder::Process { pid, .. } if *pid == us))
}

/// The wait gives no proof before `blockers` names this process, nor then.
async fn assert_waits_for_us(
    wait: impl Future,
    blockers: impl Fn() -> Blockers,
) {
    let mut wait = pin!(wait);
    until(|| {
        let is_named = names_us(&blockers().holders);
        assert!(wait.as_mut().now_or_never().is_none(), "a false proof");
        is_named
    })
    .await;
}

#[tokio::test]
async fn a_dataset_is_scanned_again_for_each_proof() -> TestResult {
    let rig = audited().await;
    let withdraw = || rig.registry().withdraw_dataset(rig.id, DEBUG).unwrap();
    let old = withdraw();
    for withdrawal in [None, Some(old.clone())] {
        drop(soon(old.withdrawn()).await?);
        let file = open(&rig);
        let withdrawal = withdrawal.unwrap_or_else(withdraw);
        assert_waits_for_us(withdrawal.withdrawn(), || old.blockers()).await;
        let status = rig.registry().disk_status(rig.id).unwrap();
        assert!(!status.withdrawals[0].drained);
        drop(file);
    }
    drop(soon(old.withdrawn()).await?);
    Ok(())
}

#[tokio::test]
async fn withdrawing_again_discards_a_cancelled_waits_scan() -> TestResult {
    let rig = audited().await;
    let withdraw = || rig.registry().withdraw_dataset(rig.id, DEBUG).unwrap();
    let old = withdraw();
    drop(soon(old.withdrawn()).await?);
    start_and_cancel(old.withdrawn());
    until(|| old.blockers() == Blockers::default()).await;

    let _file = open(&rig);
    assert_waits_for_us(withdraw().withdrawn(), || old.blockers()).await;
    Ok(())
}

#[tokio::test]
async fn a_pool_taken_up_by_hand_is_releasing_again() -> TestResult {
    let rig = audited().await;
    let (release, inventory) =
        (rig.expunge().await, || rig.registry().inventory());
    let status = || rig.registry().disk_status(rig.id).unwrap();
    // Neither an unused pass nor a proof that is still held stands in for a scan.
    for keeps_a_proof in [false, true] {
        until(|| matches!(status().state, DiskState::Relinquished { .. }))
            .await;
        let _kept =
            if keeps_a_proof { Some(proof(&release).await) } else { None };
        let file = open(&rig);
        assert_waits_for_us(release.relinquished(), || release.blockers())
            .await;
        assert!(matches!(status().state,
            DiskState::Releasing { cause, .. } if cause == release.cause()));
        assert!(names_us(&status().holders));
        assert_eq!(inventory().relinquished_through, Some(Generation(1)));
        drop(file);
    }
    drop(proof(&release).await);
    assert_eq!(inventory().relinquished_through, Some(Generation(2)));
    Ok(())
}

#[tokio::test]
async fn an_old_release_gives_no_proof_for_a_disk_that_came_back() -> TestResult
{
    let rig = audited().await;
    let lost = rig.registry().lose(rig.id)?;
    let expunged = rig.expunge().await;
    drop((proof(&lost).await, proof(&expunged).await));

    let file = open(&rig);
    rig.registry().adopt(rig.sled.spec(rig.id))?;
    until(|| names_us(&rig.registry().disk_status(rig.id).unwrap().holders))
        .await;
    for release in [&lost, &expunged] {
        let refused = release.relinquished_within(Duration::ZERO).await;
        assert!(matches!(refused, Err(ReleaseError::TimedOut(blockers))
            if names_us(&blockers.holders)));
    }
    drop(file);
    drop(proof(&expunged).await);
    Ok(())
}

#[tokio::test]
async fn a_wait_that_is_cancelled_again_and_again_gets_its_proof() {
    let rig = audited().await;
    let release = rig.expunge().await;
    until(|| release.relinquished().now_or_never().is_some()).await;
    assert!(poll!(pin!(release.relinquished())).is_pending());
}

#[tokio::test(start_paused = true)]
async fn paused_time_waits_for_a_scan_and_not_for_a_retry() -> TestResult {
    let rig = audited().await;
    let file = open(&rig);
    let release = rig.expunge().await;
    for timeout in [Duration::ZERO, LONG] {
        let refused = release.relinquished_within(timeout).await;
        assert!(matches!(refused, Err(ReleaseError::TimedOut(blockers))
            if names_us(&blockers.holders) && blockers.waiting_for == [Wait::Audit]));
    }
    drop(file);
    let proof = tokio::time::timeout(LONG, release.relinquished()).await??;
    assert!(matches!(proof.audit(), AuditReport::Passed { .. }));
    drop(release.relinquished_within(Duration::ZERO).await?);

    let idle = rig.sled.expunge(rig.other).await;
    drop(idle.relinquished_within(LONG).await?);
    Ok(())
}

#[tokio::test]
async fn an_exported_pool_needs_no_scan() -> TestResult {
    let rig = audited().await;
    let release = rig.expunge().await;
    let pools = rig.sled.pools().clone();
    proof(&release)
        .await
        .export(async move |p| pools.export(p.pool()))
        .await??;
    let proof = outcome(&release).expect("there is no scan to wait for")?;
    assert_eq!(*proof.audit(), AuditReport::Exported);
    Ok(())
}

#[tokio::test]
async fn an_unaudited_export_is_refused_beside_a_named_holder() -> TestResult {
    let rig = audited().await;
    let (lease, file) = (rig.lease("test"), open(&rig));
    let release = rig.expunge().await;
    let refusal = async || {
        let export = async |_| -> Result<(), ()> { panic!("it is in use") };
        match release.export_unaudited(export).await {
            Err(ReleaseError::TimedOut(blockers)) => blockers.holders,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(describe(&refusal().await), ["test: lease"]);
    lease.release();
    assert!(names_us(&refusal().await));
    drop(file);
    let pools = rig.sled.pools().clone();
    release.export_unaudited(async move |pool| pools.export(pool)).await??;
    Ok(())
}

#[tokio::test]
async fn a_pool_is_exported_when_only_the_audit_cannot_finish() -> TestResult {
    let rig = audited().await;
    // No scan can resolve a directory that is a link to itself.
    let dir = rig.dir.ancestors().nth(2).unwrap();
    let moved = rig.sled.root().join("moved");
    std::fs::rename(dir, &moved)?;
    std::os::unix::fs::symlink(dir, dir)?;
    let (release, spec) = (rig.expunge().await, rig.sled.spec(rig.id));
    audit_fails(&release, "cannot resolve").await;
    assert_eq!(
        release.export_unaudited(async |_| Err("busy")).await?,
        Err("busy")
    );
    assert!(!is_relinquished(&release));

    // Not while the pool is being imported for a later adoption.
    rig.registry().use_only_these_disks(Generation(3), [spec.clone()])?;
    let import = start_import(rig.registry(), spec.clone())?;
    let refused = release.export_unaudited(async |_| Err("called")).await;
    assert!(matches!(refused, Err(ReleaseError::TimedOut(blockers))
        if blockers.waiting_for.contains(&Wait::Import)));
    drop(import);

    let (registry, pools) = (rig.registry().clone(), rig.sled.pools().clone());
    let (id, dir) = (rig.id, dir.to_owned());
    let export = async move |pool| {
        let import = start_import(&registry, spec);
        assert_eq!(import.err(), Some(FactError::BeingTornDown(id)));
        std::fs::remove_file(&dir)?;
        std::fs::rename(&moved, &dir)?;
        pools.export(pool)
    };
    release.export_unaudited(export).await??;
    let status = rig.registry().disk_status(rig.id).unwrap();
    assert!(matches!(status.state, DiskState::Exported { .. }));
    Ok(())
}
