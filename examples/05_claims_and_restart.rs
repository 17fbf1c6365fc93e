//! Lesson 5: a claim stands for a use that outlives handles, and the agent.
//!
//! The kernel keeps a zone's datasets whatever this process does, so dropping a
//! claim that has begun does not let go. It ends when it is retracted, or when
//! the kernel says that its zone is gone. The registry stores nothing, so after a
//! restart the agent claims whatever is still running.

use std::io;
use std::time::Duration;

use disk_lease::testing::TestSled;
use disk_lease::{
    Claim, Consumer, DatasetName, ErrorKind, Generation, Location, Wait,
};

/// No failure path has any code for the claim.
async fn start_vm(
    vms: &Consumer,
    name: &str,
    zvol: &Location,
) -> io::Result<Claim> {
    let claim = vms.prepare_zone_claim(name)?.with_volume(zvol)?.begin();
    println!("zonecfg: set zonepath={}", claim.path().await?);
    match name {
        "oxz_broken" => Err(io::Error::other("it cannot be installed")),
        _ => Ok(claim),
    }
}

/// Stands in for `zoneadm list`.
async fn zone_exists(name: &str) -> io::Result<bool> {
    Ok(name == "oxz_vm")
}

/// Stands in for `zoneadm halt`, which may fail.
async fn halt(name: &str) -> io::Result<()> {
    println!("zoneadm: halt {name}");
    Ok(())
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(2).await;
    let (kept, leaving) = (sled.disk_ids()[0], sled.disk_ids()[1]);
    let zvol = sled.location(leaving, DatasetName::LOCAL_STORAGE.child("vol")?);
    let vms = sled.registry().consumer("instances");
    let root = start_vm(&vms, "oxz_vm", &zvol).await?.location();
    assert!(start_vm(&vms, "oxz_broken", &zvol).await.is_err());

    // Both handles are gone, and both claims stand until the kernel is asked.
    assert_eq!(vms.claims().len(), 2);
    // Until then the broken zone may have its zvol, so it cannot be tried again.
    let retry = vms.prepare_zone_claim("oxz_broken");
    assert_eq!(retry.unwrap_err().kind(), ErrorKind::KeyInUse);
    vms.reconcile_claims(async |claim| zone_exists(claim.key()).await).await?;
    let release = sled.expunge(leaving).await;
    assert_eq!(release.blockers().holders.len(), 1);
    println!("before the restart: {}", release.blockers());

    // A new process finds both pools imported, and its ledger wants only one.
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let (registry, recovery) = sled.pools().registry(&log);
    registry.use_only_these_disks(Generation(2), [sled.spec(kept)])?;
    registry.adopt(sled.spec(leaving))?;
    registry.adopt(sled.spec(kept))?;

    // Nothing is counted, and that proves nothing.
    let release = registry.release(leaving).expect("the disk is not wanted");
    assert_eq!(release.blockers().waiting_for, [Wait::Recovery]);
    println!("after the restart: {}", release.blockers());

    // The VM is still running. Only recovery can claim a disk that is leaving.
    let vms = registry.consumer("instances");
    assert!(vms.prepare_claim("oxz_vm", &zvol).is_err());
    let running = recovery.claim(&vms, "oxz_vm", &root, &[zvol])?;
    recovery.finish();
    assert_eq!(release.blockers().holders[0].consumer(), Some("instances"));

    // A manager hears each request once, with its zone's name and the reason.
    let (claim, request) = vms.next_request().await;
    println!("{} must stop: {request}", claim.key());
    match halt(claim.key()).await {
        Ok(()) => {
            claim.retract();
            drop(running); // Every handle holds the disk.
        }
        Err(_) => claim.ask_again_after(Duration::from_secs(5)),
    }
    println!("{} is relinquished", release.relinquished().await?.pool());
    Ok(())
}
