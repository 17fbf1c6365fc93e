//! Jobs that span disks.

use std::pin::pin;

use disk_lease::{Dataset, ErrorKind, Lease};
use futures::poll;

use crate::support::*;

fn offering(disks: &[u128]) -> Owner {
    let owner = Owner::managing(disks);
    for &disk in disks {
        owner.offer(id(disk), DEBUG).unwrap();
    }
    owner
}

fn holders(owner: &Owner) -> [usize; 3] {
    [1, 2, 3].map(|n| owner.status(n).holders.len())
}

#[test]
fn each_disk_is_leased_once_at_its_first_use() -> TestResult {
    let owner = offering(&[1, 2, 3]);
    let leases = owner.consumer.leases();
    assert_eq!(holders(&owner), [0, 0, 0]);
    let location = owner.consumer.location(pool(2), DEBUG)?.join("file")?;
    assert_eq!(leases.path(&location)?.location(), location);
    assert_eq!(leases.disk(pool(2))?.id(), leases.disk(id(2))?.id());
    leases.add(owner.consumer.lease(id(2))?);
    assert_eq!(holders(&owner), [0, 1, 0]);

    // What it holds stays usable by name, and what has left is never chosen.
    let left = owner.want(2, &[1]);
    let disks =
        |all: Vec<Dataset>| Vec::from_iter(all.iter().map(|d| d.disk().id()));
    assert_eq!(disks(leases.datasets(DEBUG)), [id(1)]);
    leases.disk(id(2))?.dataset(DEBUG)?;
    assert!(leases.datasets(ZONE).is_empty());
    assert_eq!(kind(leases.disk(id(3))), ErrorKind::Releasing);
    assert_eq!(kind(leases.disk(pool(4))), ErrorKind::UnknownDisk);
    assert_eq!(held_by(&left[0]), ["test: lease"]);
    leases.release();
    assert_eq!(holders(&owner), [0, 0, 0]);
    Ok(())
}

#[test]
fn threads_that_share_leases_take_one_for_each_disk() {
    for _ in 0..50 {
        let owner = offering(&[1, 2, 3]);
        let leases = &owner.consumer.leases();
        std::thread::scope(|scope| {
            for disk in [1, 2, 3, 3, 2, 1].map(id) {
                scope.spawn(move || {
                    assert_eq!(leases.disk(disk).unwrap().id(), disk)
                });
            }
        });
        assert_eq!(holders(&owner), [1, 1, 1]);
    }
}

#[tokio::test]
async fn a_lent_disk_is_found_by_path_and_name_while_it_drains() -> TestResult {
    let rig = Rig::new().await;
    let nested = rig.sled.create_dataset(rig.id, ZONE.child("oxz_a")?);
    let (log, zone) = (nested.join("log")?, rig.lease("zones"));
    let (real, name) = (rig.sled.real_path(&log), nested.zfs_name());
    rig.expunge().await;

    let leases = rig.registry().consumer("bundler").leases();
    assert_eq!(kind(leases.locate(&real).await), ErrorKind::UnmanagedDisk);
    assert_eq!(kind(leases.locate_dataset(&name)), ErrorKind::UnmanagedDisk);
    leases.add(zone.lend("bundler")?);
    leases.locate(&real).await?.write("last words").await?;
    let found = leases.locate_dataset(&name)?.join("log")?;
    assert_eq!(
        (found.location(), found.read().await?),
        (log, b"last words".into())
    );
    let snapshot = leases.locate_dataset(&format!("{name}@s"));
    assert_eq!(kind(snapshot), ErrorKind::InvalidName);
    Ok(())
}

#[tokio::test]
async fn one_request_covers_the_disks_leased_while_it_waits() -> TestResult {
    let owner = offering(&[1, 2, 3]);
    let leases = owner.consumer.leases();
    let mut requested = pin!(leases.release_requested());
    for disk in [1, 2] {
        assert!(poll!(&mut requested).is_pending());
        leases.disk(id(disk))?;
    }
    owner.want(2, &[1, 2]);
    assert!(
        poll!(&mut requested).is_pending() && !leases.is_release_requested()
    );
    owner.want(3, &[1]);
    assert!(poll!(requested).is_ready() && leases.is_release_requested());
    Ok(())
}

#[test]
fn lease_each_holds_one_disk_at_a_time_and_skips_what_has_left() -> TestResult {
    let owner = offering(&[1, 2, 3, 4]);
    let mut each = owner.consumer.lease_each(DEBUG);
    let first = each.next().unwrap();
    assert_eq!(
        first.dataset().location(),
        owner.consumer.location(id(1), DEBUG)?
    );
    assert_eq!(holders(&owner), [1, 0, 0]);
    assert!(is_relinquished(&owner.want(2, &[1, 3, 4])[0]));
    owner.registry.withdraw_dataset(id(3), DEBUG)?;
    let rest = each.map(|lease| Lease::from(lease).disk_id());
    assert_eq!(Vec::from_iter(rest), [id(4)]);
    Ok(())
}

#[tokio::test]
async fn work_is_dropped_when_a_disk_that_it_leased_is_asked_for() -> TestResult
{
    let owner = offering(&[1, 2, 3]);
    let leases = owner.consumer.leases();
    assert_eq!(leases.run_until_release_requested(async { 7 }).await?, 7);
    let mut job = pin!(leases.run_until_release_requested(async {
        leases.disk(id(2)).unwrap();
        std::future::pending::<()>().await;
    }));
    assert!(poll!(&mut job).is_pending());
    owner.want(2, &[2]);
    assert!(poll!(&mut job).is_pending());
    owner.want(3, &[]);
    assert_eq!(kind(soon(job).await), ErrorKind::Releasing);
    Ok(())
}
