//! After a restart, having no handles proves nothing.

use disk_lease::{ErrorKind, Generation, ReleaseCause, Wait};
use futures::FutureExt;

use crate::support::*;

#[test]
fn no_proof_is_given_until_recovery_is_finished() -> TestResult {
    let owner = Owner::restarted();
    owner.want(1, &[1, 2]);
    owner.registry.adopt(u2(1))?;
    owner.registry.adopt(u2(2))?;
    let withdrawal = owner.registry.withdraw_dataset(id(2), DEBUG)?;
    let release = owner.want(2, &[2]).remove(0);
    release.fence();
    assert!(held_by(&release).is_empty());
    assert_eq!(owner.status(1).waiting_for, [Wait::Recovery]);
    assert_eq!(withdrawal.blockers().waiting_for, [Wait::Recovery]);
    assert!(withdrawal.withdrawn().now_or_never().is_none());
    assert!(!owner.registry.inventory().recovery_finished);

    owner.registry.finish_recovery();
    assert!(is_relinquished(&release));
    withdrawal.withdrawn().now_or_never().unwrap()?;
    assert!(owner.registry.inventory().recovery_finished);
    Ok(())
}

#[test]
fn a_survivor_is_claimed_on_an_unwanted_disk() -> TestResult {
    let owner = Owner::restarted();
    owner.want(5, &[]);
    owner.registry.adopt(u2(1))?;
    let release = owner.registry.release(id(1)).unwrap();
    let unwanted = ReleaseCause::Unwanted { generation: Generation(5) };
    assert_eq!(release.cause(), unwanted);
    assert_eq!(kind(owner.consumer.lease(id(1))), ErrorKind::Releasing);

    let zvol = format!("{}/local_storage/vol", pool(1));
    let found = owner.consumer.locate_dataset(&zvol)?;
    let survivor = owner.consumer.claim_volume("vm", &found)?;
    assert!(survivor.is_release_requested());
    owner.registry.finish_recovery();
    assert_eq!(held_by(&release), ["test: claim vm"]);
    assert_eq!(owner.through(), None);
    assert_eq!(kind(owner.claim(1, "late")), ErrorKind::Releasing);
    let late = owner.consumer.locate_dataset(&zvol);
    assert_eq!(kind(late), ErrorKind::UnmanagedDisk);

    survivor.retract();
    assert!(is_relinquished(&release));
    assert_eq!(owner.through(), Some(5));
    Ok(())
}

#[test]
fn a_survivor_is_claimed_on_a_disk_that_is_not_yet_adopted() -> TestResult {
    let owner = Owner::restarted();
    owner.want(1, &[1, 2, 3]);
    let _lent = owner.claim(1, "zone")?.lend("bundler")?;
    owner.claim(2, "zone")?;
    assert_eq!(owner.status(1).waiting_for, [Wait::Adoption]);
    assert_eq!(kind(owner.consumer.lease(id(1))), ErrorKind::Pending);
    owner.registry.finish_recovery();
    assert_eq!(kind(owner.claim(2, "late")), ErrorKind::Pending);
    assert_eq!(kind(owner.claim(3, "late")), ErrorKind::Pending);

    owner.registry.adopt(u2(1))?;
    assert_eq!(owner.state(1), "managed");
    let left = owner.want(2, &[3]);
    assert_eq!(held_by(&left[0]), ["test: claim zone", "bundler: lease"]);
    assert_eq!(held_by(&left[1]), ["test: claim zone"]);
    Ok(())
}

#[test]
fn a_survivor_is_claimed_on_each_pool_that_shares_an_id() -> TestResult {
    let owner = Owner::restarted();
    owner.want(1, &[]);
    owner.registry.adopt(u2(1))?;
    owner.registry.adopt(u2_with(1, 2, 2))?;
    let zvol = owner.consumer.locate_dataset(&format!("{}/vol", pool(2)))?;
    owner.consumer.claim_volume("vm", &zvol)?;
    owner.registry.finish_recovery();
    let release = owner.registry.release(id(1)).unwrap();
    assert_eq!(release.pool(), pool(2));
    assert_eq!(held_by(&release), ["test: claim vm"]);
    Ok(())
}
