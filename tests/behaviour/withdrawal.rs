//! Draining one dataset while its disk stays managed.

use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use disk_lease::{
    AuditReport, DatasetName, ErrorKind, FactError, ReleaseError, Withdrawal,
    Withdrawn,
};
use futures::{FutureExt, poll};
use tokio::io::AsyncWriteExt;

use crate::support::*;

fn withdraw(rig: &Rig, dataset: DatasetName) -> Withdrawal {
    rig.registry().withdraw_dataset(rig.id, dataset).unwrap()
}

fn now(withdrawal: &Withdrawal) -> Result<AuditReport, ReleaseError> {
    withdrawal.withdrawn().now_or_never().expect("the withdrawal is over")
}

#[track_caller]
fn used_by(withdrawal: &Withdrawal) -> Vec<String> {
    assert!(withdrawal.withdrawn().now_or_never().is_none());
    describe(&withdrawal.blockers().holders)
}

#[tokio::test]
async fn new_work_is_refused_there_and_below_and_nowhere_else() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (debug, zone) =
        (lease.disk().dataset(DEBUG)?, lease.disk().dataset(ZONE)?);
    let (nested, lookalike) = (debug.nested("a")?, "crypt/debugger".parse()?);
    rig.registry().offer_dataset(rig.id, nested.name().clone()).await?;
    rig.registry().offer_dataset(rig.id, lookalike).await?;
    let mut requested = pin!(nested.release_requested());
    assert!(poll!(&mut requested).is_pending());

    assert_eq!(now(&withdraw(&rig, DEBUG))?, AuditReport::Skipped);
    assert!(poll!(requested).is_ready());
    for dataset in [&debug, &nested] {
        assert!(dataset.is_release_requested());
        let command = lease.disk().command("true").dataset_arg(dataset);
        for refused in [
            kind(lease.disk().dataset(dataset.name().clone())),
            kind(dataset.join("file")?.write("x").await),
            kind(dataset.snapshot("s")?.read_dir().await),
            kind(dataset.root().prepare_claim("key")),
            kind(command.output().await),
        ] {
            assert_eq!(refused, ErrorKind::Withdrawn);
        }
    }
    assert!(!lease.is_release_requested() && !zone.is_release_requested());
    zone.join("file")?.write("x").await?;
    let offered = rig.registry().disk_status(rig.id).unwrap().datasets;
    let offered = offered.iter().filter(|name| name.as_str().contains("debug"));
    assert_eq!(Vec::from_iter(offered), [&"crypt/debugger".parse()?]);

    let names = async |proof: &Withdrawn| {
        Ok::<_, ()>((
            proof.disk_id(),
            proof.dataset().clone(),
            proof.zfs_name(),
        ))
    };
    let destroy =
        rig.registry().destroy_dataset(rig.id, DEBUG, PATIENCE, names);
    let zfs_name = format!("{}/{DEBUG}", lease.disk().pool());
    assert_eq!(destroy.await?, Ok((rig.id, DEBUG, zfs_name)));
    Ok(())
}

#[tokio::test]
async fn files_claims_and_commands_within_it_delay_the_proof() -> TestResult {
    let rig = Rig::new().await;
    let (lease, bystander) = (rig.lease("user"), rig.lease("bystander"));
    let zone = bystander.disk().dataset(ZONE)?;
    let _elsewhere =
        (zone.root().tempfile().await?, zone.root().prepare_claim("key")?);
    let nested = lease.disk().dataset(DEBUG)?.nested("a")?;
    let mut file = path(&lease, "file").create().await?.into_owned()?;
    let claim = nested.root().prepare_claim("key")?.begin();
    let cat = lease.disk().command("cat").current_dir(&path(&lease, ""));
    let child = cat.stdin(Stdio::piped()).spawn().await?;
    let mut requested = pin!(file.release_requested());
    assert!(poll!(&mut requested).is_pending());

    let withdrawal = withdraw(&rig, DEBUG);
    let users =
        ["user: lease, file file", "user: claim key", "user: command cat"];
    assert_eq!(used_by(&withdrawal), users);
    assert!(claim.release_request().is_some() && poll!(requested).is_ready());
    let status = rig.registry().disk_status(rig.id).unwrap();
    assert_eq!(status.withdrawals[0].dataset, DEBUG);
    assert_eq!(describe(&status.withdrawals[0].blockers.holders), users);
    let timed_out = withdrawal.withdrawn_within(Duration::ZERO).await;
    assert!(matches!(timed_out, Err(ReleaseError::TimedOut(_))));

    file.write_all(b"still works").await?;
    file.close().await?;
    assert_eq!(used_by(&withdraw(&rig, DEBUG)), users[1..]);
    claim.retract();
    assert_eq!(used_by(&withdrawal), users[2..]);
    child.kill()?;
    soon(withdrawal.withdrawn()).await?;
    assert_eq!(rig.real("file"), "still works");
    let [listed] = &rig.registry().disk_status(rig.id).unwrap().withdrawals[..]
    else {
        panic!("a name that stays withdrawn stays listed")
    };
    assert!(listed.drained && !status.withdrawals[0].drained);
    Ok(())
}

#[tokio::test]
async fn an_open_in_flight_delays_the_proof_as_a_file() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (mut create, stall) = (path(&lease, "a").create(), rig.stall().await);
    start(&mut create);
    let withdrawal = withdraw(&rig, DEBUG);
    assert_eq!(used_by(&withdrawal), ["test: lease, create a"]);
    drop(stall);
    let file = create.await?;
    assert_eq!(used_by(&withdrawal), ["test: lease, file a"]);
    file.close().await?;
    now(&withdrawal)?;
    Ok(())
}

#[tokio::test]
async fn a_claimed_path_inside_a_nested_dataset_delays_it() -> TestResult {
    let rig = Rig::new().await;
    let consumer = rig.registry().consumer("zones");
    let root = rig.sled.dataset_dir(rig.id, ZONE).join("oxz_a/root");
    let location = consumer.locate(root).await?;
    let claim = consumer.prepare_claim("a", &location)?.begin();
    now(&withdraw(&rig, ZONE.child("oxz_b")?))?;
    assert!(claim.release_request().is_none());

    let withdrawal = withdraw(&rig, ZONE.child("oxz_a")?);
    assert_eq!(used_by(&withdrawal), ["zones: claim a"]);
    assert!(claim.release_request().is_some());
    assert_eq!(
        kind(consumer.prepare_claim("b", &location)),
        ErrorKind::Withdrawn
    );
    claim.retract();
    now(&withdrawal)?;
    Ok(())
}

#[tokio::test]
async fn nested_withdrawals_end_apart() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let debug = lease.disk().dataset(DEBUG)?;
    let (above, below) = (
        debug.root().prepare_claim("a")?,
        debug.nested("b")?.root().prepare_claim("b")?,
    );
    let outer = withdraw(&rig, DEBUG);
    let inner = withdraw(&rig, DEBUG.child("b")?);
    assert_eq!(used_by(&inner), ["test: claim b"]);
    drop(below);
    now(&inner)?;
    assert_eq!(used_by(&outer), ["test: claim a"]);
    drop(above);
    now(&outer)?;
    Ok(())
}

#[tokio::test]
async fn its_fence_cuts_only_its_files() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut cut = path(&lease, "file").create().await?;
    let mut spared = lease.disk().dataset(ZONE)?.join("a")?.create().await?;
    cut.write_all(b"accepted").await?;
    let withdrawal = withdraw(&rig, DEBUG);
    withdrawal.fence();
    soon(withdrawal.withdrawn()).await?;
    assert_eq!(rig.real("file"), "accepted");

    rig.registry().offer_dataset(rig.id, DEBUG).await?;
    let mut reopened = path(&lease, "file").append().await?;
    withdrawal.fence();
    assert_eq!(kind(cut.write(b"x").await), ErrorKind::Fenced);
    reopened.write_all(b"x").await?;
    spared.write_all(b"x").await?;
    Ok(())
}

#[tokio::test]
async fn it_is_offered_again_unless_it_is_being_destroyed() -> TestResult {
    let rig = Rig::new().await;
    let offer = |name| {
        rig.registry().offer_dataset(rig.id, name).now_or_never().unwrap()
    };
    let find = || rig.registry().withdrawal(rig.id, &DEBUG);
    let claim = rig
        .lease("test")
        .disk()
        .dataset(DEBUG)?
        .root()
        .prepare_claim("key")?
        .begin();
    assert!(find().is_none());
    let cancelled = withdraw(&rig, DEBUG);
    offer(DEBUG)?;
    assert!(claim.release_request().is_none());
    claim.retract();
    assert_eq!(now(&cancelled).err(), Some(ReleaseError::BackInUse));

    let withdrawal = withdraw(&rig, DEBUG);
    now(&find().unwrap())?;
    let destroy = start_destroy(rig.registry(), rig.id, DEBUG)?;
    assert_eq!(offer(DEBUG), Err(FactError::ProofHeld(DEBUG)));
    let child = offer(DEBUG.child("a")?);
    assert_eq!(child, Err(FactError::ParentWithdrawn(DEBUG)));
    destroy.end(Ending::Fails);
    offer(DEBUG)?;
    assert_eq!(now(&withdrawal).err(), Some(ReleaseError::BackInUse));
    Ok(path(&rig.lease("test"), "file").write("again").await?)
}

#[tokio::test]
async fn it_ends_with_the_disks_adoption() -> TestResult {
    let rig = Rig::new().await;
    let withdrawal = withdraw(&rig, DEBUG);
    assert!(is_relinquished(&rig.expunge().await));
    now(&withdrawal)?;
    rig.sled.restore(rig.id).await;
    assert_eq!(now(&withdrawal).err(), Some(ReleaseError::BackInUse));
    Ok(())
}

#[tokio::test]
async fn a_fenced_file_cannot_take_over_a_later_files_place() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let cut = path(&lease, "cut").create().await?;
    let withdrawal = withdraw(&rig, DEBUG);
    withdrawal.fence();
    soon(withdrawal.withdrawn()).await?;
    rig.registry().offer_dataset(rig.id, DEBUG).await?;

    // These reuse whatever records the fence has freed.
    let mut later = Vec::new();
    for n in 0..4 {
        later.push(path(&lease, &n.to_string()).create().await?);
    }
    assert_eq!(kind(cut.into_owned()), ErrorKind::Fenced);
    assert_eq!(rig.holders().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_refusal_names_the_nested_dataset_that_is_being_destroyed()
-> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (debug, name) = (lease.disk().dataset(DEBUG)?, DEBUG.child("bundle")?);
    let nested = rig.sled.location(rig.id, name.clone());
    let destroy = start_destroy(rig.registry(), rig.id, name)?;
    let claim = lease.disk().dataset(ZONE)?.root().prepare_claim("zone")?;
    let command = || lease.disk().command("true").dataset_arg(&debug).output();
    for refused in [
        error(debug.root().with_real_path(|_| ()).await),
        error(command().await),
        error(claim.with_volume(&debug.location())),
    ] {
        assert_eq!(
            (refused.kind(), refused.location()),
            (ErrorKind::Withdrawn, Some(&nested))
        );
        assert!(refused.to_string().contains(&nested.to_string()));
    }
    destroy.end(Ending::Succeeds);
    assert!(command().await?.status.success());
    Ok(())
}

#[tokio::test]
async fn work_through_the_parent_counts_and_is_then_refused() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (dir, inside) = (path(&lease, "a"), path(&lease, "a/file"));
    dir.create_dir().await?;
    let file = inside.create().await?;
    let sh =
        || lease.disk().command("sh").args(["-c", "read x"]).leased_arg(&dir);
    let child = sh().stdin(Stdio::piped()).spawn().await?;

    let withdrawal = withdraw(&rig, DEBUG.child("a")?);
    let users = ["test: lease, file a/file", "test: command sh"];
    assert_eq!(used_by(&withdrawal), users);
    file.close().await?;
    assert_eq!(used_by(&withdrawal), users[1..]);
    drop(child);
    soon(withdrawal.withdrawn()).await?;
    assert_eq!(kind(inside.write("x").await), ErrorKind::Withdrawn);
    assert_eq!(kind(sh().output().await), ErrorKind::Withdrawn);

    // The mount point that is left behind can still be removed.
    std::fs::remove_file(rig.dir.join("a/file"))?;
    Ok(dir.remove_dir().await?)
}
