//! Moving a kernel setting, such as the dump directory, from disk to disk.

use std::time::Duration;

use camino::Utf8Path;
use disk_lease::{Claim, DiskId, ErrorKind};
use tokio::time::timeout;

use crate::support::*;

const KEY: &str = "savecore";

fn start_move(rig: &Rig, disk: Option<DiskId>) -> Underway {
    let place = disk.map(|disk| rig.sled.location(disk, DEBUG));
    let real = place.as_ref().map(|place| rig.sled.real_path(place));
    let call = Underway::start(|work| {
        let dumps = rig.registry().consumer("dumps");
        dumps.replace_setting(KEY, place.as_ref(), async move |path| {
            assert_eq!(path, real.as_deref());
            work.run().await
        })
    });
    call.map_err(drop).expect("the closure is called")
}

async fn unset(rig: &Rig, key: &str) {
    let dumps = rig.registry().consumer("dumps");
    let unset = dumps.replace_setting(key, None, async |_| Ok::<_, ()>(()));
    unset.await.unwrap().unwrap();
}

/// The number of holders of each of the rig's two disks.
fn held(rig: &Rig) -> [usize; 2] {
    let status = |disk| rig.registry().disk_status(disk).unwrap();
    [rig.id, rig.other].map(|disk| status(disk).holders.len())
}

#[tokio::test]
async fn both_places_are_held_until_the_outcome_is_known() {
    for is_cancelled in [false, true] {
        for (ending, afterwards) in [
            (Ending::Succeeds, [0, 1]),
            (Ending::Fails, [1, 1]),
            (Ending::Panics, [1, 1]),
        ] {
            let rig = Rig::new().await;
            start_move(&rig, Some(rig.id)).end(Ending::Succeeds);
            let moving = start_move(&rig, Some(rig.other));
            if is_cancelled {
                moving.cancel();
            }
            assert_eq!(held(&rig), [1, 1]);
            moving.end(ending);
            assert_eq!(held(&rig), afterwards);
            start_move(&rig, None).end(Ending::Succeeds);
            assert_eq!(held(&rig), [0, 0]);
        }
    }
}

#[tokio::test]
async fn setting_the_same_place_again_keeps_its_disk() -> TestResult {
    let rig = Rig::new().await;
    let place = rig.sled.location(rig.id, DEBUG);
    let dumps = rig.registry().consumer("dumps");
    _ = dumps.prepare_claim("another setting", &place)?.begin();
    for ending in [Ending::Succeeds, Ending::Fails, Ending::Succeeds] {
        start_move(&rig, Some(rig.id)).end(ending);
    }
    let held = ["dumps: claim another setting", "dumps: claim savecore"];
    assert_eq!(held_by(&rig.expunge().await), held);
    Ok(())
}

#[tokio::test]
async fn a_setting_is_not_taken_for_a_failed_start() -> TestResult {
    let rig = Rig::new().await;
    start_move(&rig, Some(rig.id)).end(Ending::Succeeds);
    start_move(&rig, Some(rig.other)).end(Ending::Fails);
    let dumps = rig.registry().consumer("dumps");
    _ = dumps.prepare_zone_claim("zone")?.begin();
    dumps.reconcile_claims(async |_: &Claim| anyhow::Ok(false)).await?;
    assert_eq!(held(&rig), [1, 1]);

    // Whoever learns which place is in force can retract the other.
    dumps.claims().remove(1).retract();
    assert_eq!(held(&rig), [1, 0]);
    Ok(())
}

#[tokio::test]
async fn a_second_call_waits_for_one_whose_caller_gave_up() {
    let rig = Rig::new().await;
    let first = start_move(&rig, Some(rig.id));
    first.cancel();
    let unset = |key| unset(&rig, key);
    assert!(timeout(Duration::from_millis(5), unset(KEY)).await.is_err());
    soon(unset("another setting")).await;
    first.end(Ending::Succeeds);
    assert_eq!(held(&rig), [1, 0]);
    soon(unset(KEY)).await;
    assert_eq!(held(&rig), [0, 0]);
}

#[tokio::test]
async fn a_place_that_cannot_be_used_changes_nothing() -> TestResult {
    let rig = Rig::new().await;
    start_move(&rig, Some(rig.id)).end(Ending::Succeeds);
    let (dumps, place) =
        (rig.registry().consumer("dumps"), rig.sled.location(rig.other, DEBUG));
    let set = || {
        let apply = async |_: Option<&Utf8Path>| Err::<(), _>("it was called");
        dumps.replace_setting(KEY, Some(&place), apply)
    };
    rig.sled.pools().unmount(&place.zfs_name())?;
    assert_eq!(kind(set().await), ErrorKind::NotMounted);
    assert_eq!(held(&rig), [1, 0]);
    rig.sled.expunge(rig.other).await;
    assert_eq!(kind(set().await), ErrorKind::Releasing);
    Ok(())
}
