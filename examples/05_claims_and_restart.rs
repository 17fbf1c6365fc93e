//! Lesson 5: a claim stands for a use that outlives handles, and the agent.
//!
//! A claim is pending while it is gathered, and dropping it then lets go. Once
//! it has begun, only `retract` does. The registry stores nothing, so after a
//! restart the agent claims whatever is still running, and no proof is given
//! until it says that it has.

use std::io;

use disk_lease::testing::TestSled;
use disk_lease::{Consumer, DatasetName, Generation, Location, Wait};

fn boot_vm(vms: &Consumer, root: &Location, zvol: &Location) -> io::Result<()> {
    let lease = vms.lease(zvol.disk())?;
    let pending = vms.prepare_claim("oxz_vm", root)?;
    // If the volume is refused, `?` lets go of the root too.
    let pending = pending.with_volume(lease.disk(), zvol.dataset().clone())?;

    // Only a claim that has begun gives the path that a zone needs.
    let claim = pending.begin();
    println!("zonecfg: set zonepath={}", claim.path());
    Ok(())
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(2).await;
    let (kept, leaving) = (sled.disk_ids()[0], sled.disk_ids()[1]);
    let root = sled.location(kept, DatasetName::ZONE.child("oxz_vm")?);
    let zvol = sled.location(leaving, DatasetName::LOCAL_STORAGE.child("vol")?);
    boot_vm(&sled.registry().consumer("instances"), &root, &zvol)?;

    // The lease and the claim's handle are gone, and the claim stands.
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
    assert!(vms.prepare_volume_claim("oxz_vm", &zvol).is_err());
    let claim = recovery.claim(&vms, "oxz_vm", &root, &[zvol])?;
    recovery.finish();
    assert_eq!(release.blockers().holders[0].consumer(), Some("instances"));
    println!("after recovery: {}", release.blockers());

    // Either disk can ask. Halt the VM here, and retract only if that worked.
    claim.release_requested().await;
    claim.retract();
    println!("{} is relinquished", release.relinquished().await?.pool());
    Ok(())
}
