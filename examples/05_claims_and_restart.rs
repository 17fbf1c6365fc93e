//! Lesson 5: a claim stands for a use that outlives handles, and the agent.
//!
//! A zone needs a real path, and only a claim gives one. The registry stores
//! nothing, so after a restart the agent claims whatever is still running, and
//! no proof is given until it says that it has.

use std::io;

use disk_lease::testing::TestSled;
use disk_lease::{
    Audit, DatasetName, Generation, Registry, RegistryConfig, Wait,
};

fn boot_zone(sled: &TestSled) -> io::Result<()> {
    let lease = sled.registry().consumer("zones").lease(sled.disk_ids()[0])?;
    let root = lease.disk().dataset(DatasetName::ZONE)?.nested("oxz_ntp")?;
    let claim = root.claim("oxz_ntp")?;
    println!("zonecfg: set zonepath={}", claim.path()?);
    Ok(())
}

/// The registry of a new process, which knows nothing yet.
fn restart(sled: &TestSled) -> io::Result<Registry> {
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let config = RegistryConfig {
        root: sled.root().to_owned(),
        // The sled's datasets are plain directories, and its zone is pretend.
        require_mounts: false,
        audit: Audit::Off,
        ..Default::default()
    };
    Registry::new(&log, config)
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    boot_zone(&sled)?;

    // The lease and the claim's handle are gone, and the claim stands.
    let release = sled.expunge(id).await;
    assert_eq!(release.blockers().holders.len(), 1);
    println!("before the restart: {}", release.blockers());

    // The ledger no longer wants the disk, and its pool is still on the sled.
    let registry = restart(&sled)?;
    registry.use_only_these_disks(Generation(2), [])?;
    registry.adopt(sled.spec(id))?;

    // Nothing is counted, and that proves nothing.
    let release = registry.release(id).expect("the disk is not wanted");
    assert_eq!(release.blockers().waiting_for, [Wait::Recovery]);
    println!("after the restart: {}", release.blockers());

    // The agent finds the zone still running.
    let zones = registry.consumer("zones");
    let root = zones.location(id, DatasetName::ZONE.child("oxz_ntp")?)?;
    let claim = zones.claim("oxz_ntp", &root)?;
    registry.finish_recovery();
    assert_eq!(release.blockers().holders[0].consumer(), Some("zones"));
    println!("after recovery: {}", release.blockers());

    // Halt the zone here, and retract only if that worked.
    claim.release_requested().await;
    claim.retract();
    println!("{} is relinquished", release.relinquished().await?.pool());
    Ok(())
}
