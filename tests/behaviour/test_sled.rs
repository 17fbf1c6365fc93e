//! What the test sled offers beyond the cases in `layout`.

use std::fs;
use std::io::ErrorKind::{AlreadyExists, InvalidInput, NotFound, ResourceBusy};

use disk_lease::testing::{TestPools, TestSled};
use disk_lease::{DatasetName, DiskSpec, ErrorKind, Generation};
use slog::{Discard, Logger, o};

use crate::support::*;

static_assertions::assert_impl_all!(TestSled: Send, Sync);

#[tokio::test]
async fn a_disk_has_the_ids_that_were_chosen() -> TestResult {
    let mut sled = TestSled::new(0).await;
    let disk = sled.add_disk(u2(1)).await;
    assert_eq!(sled.disk_ids(), [id(1)]);
    let lease = sled.registry().consumer("test").lease(disk)?;
    let file = path(&lease, "file");
    file.write("bytes").await?;
    assert_eq!(file.location().pool(), u2(1).pool());
    assert_eq!(fs::read(sled.real_path(&file.location()))?, b"bytes");
    Ok(())
}

#[tokio::test]
async fn unmounting_keeps_files_and_destroying_does_not() -> TestResult {
    let rig = Rig::new().await;
    let (pools, lease) = (rig.sled.pools(), rig.lease("test"));
    fs::create_dir(rig.dir.join("outer"))?;
    fs::write(rig.dir.join("outer/beneath"), "")?;
    let outer = rig.sled.create_dataset(rig.id, DEBUG.child("outer")?);
    let inner = rig.sled.create_dataset(rig.id, DEBUG.child("outer/inner")?);
    assert_eq!(names_in(&rig.dir.join("outer")), ["inner"]);
    let file = lease.disk().path(&inner.join("file")?)?;
    file.write("kept").await?;

    pools.unmount(&outer.zfs_name())?;
    assert_eq!(kind(file.read().await), ErrorKind::NotMounted);
    assert!(path(&lease, "outer/beneath").try_exists().await?);
    pools.mount(&outer.zfs_name())?;
    assert_eq!(file.read().await?, b"kept");

    pools.destroy(&outer.zfs_name())?;
    assert_eq!(kind(file.read().await), ErrorKind::NotMounted);
    pools.create(&inner.zfs_name())?;
    assert_eq!(kind(file.read().await), ErrorKind::NotFound);
    Ok(())
}

#[test]
fn the_pools_refuse_what_zfs_would() -> TestResult {
    let pools = TestPools::new();
    let [zone, data] = [(1, "zone"), (2, "data")]
        .map(|(n, name)| format!("{}/{name}", u2(n).pool()));
    let refusal = |result: std::io::Result<()>| result.unwrap_err().kind();
    assert_eq!(refusal(pools.destroy(&zone)), NotFound);
    assert!(pools.snapshot(&format!("{zone}@early")).is_err());
    assert_eq!(refusal(pools.create_at(&zone, "/zone".into())), InvalidInput);
    assert!(pools.create("tank/zone").is_err());

    let delegated = pools.create(&zone)?.join("root/data");
    assert_eq!(refusal(pools.create(&zone).map(drop)), AlreadyExists);
    pools.snapshot(&format!("{zone}@once"))?;
    assert_eq!(refusal(pools.snapshot(&format!("{zone}@once"))), AlreadyExists);
    pools.create_at(&data, &delegated)?;
    assert_eq!(pools.create(&format!("{data}/logs"))?, delegated.join("logs"));
    assert_eq!(refusal(pools.destroy(&zone)), ResourceBusy);
    assert_eq!(refusal(pools.export(u2(1).pool())), ResourceBusy);
    pools.export(u2(2).pool())?;
    Ok(pools.destroy(&zone)?)
}

#[tokio::test]
async fn the_global_zone_has_snapshots() -> TestResult {
    let mut sled = TestSled::new(1).await;
    let ramdisk = sled.add_disk(DiskSpec::ramdisk()).await;
    fs::write(sled.root().join("log"), "before")?;
    fs::write(sled.root().join("zone/other"), "")?;
    let global = sled.location(ramdisk, DatasetName::GLOBAL_ZONE);
    sled.pools().snapshot(&global.in_snapshot("bundle")?.zfs_name())?;
    fs::write(sled.root().join("log"), "after")?;

    let copy = sled.root().join(".zfs/snapshot/bundle");
    let consumer = sled.registry().consumer("test");
    let log = consumer.locate(copy.join("log")).await?;
    let lease = consumer.lease(ramdisk)?;
    assert_eq!(lease.disk().path(&log)?.read().await?, b"before");
    assert_eq!(names_in(&copy), ["log", "zone"]);
    assert!(names_in(&copy.join("zone")).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_new_registry_finds_the_same_mounts() -> TestResult {
    let rig = Rig::new().await;
    let zone = rig.sled.create_dataset(rig.id, ZONE.child("oxz_ntp")?);
    let log = Logger::root(Discard, o!());
    let (registry, recovery) = rig.sled.pools().registry(&log);
    registry.use_only_these_disks(Generation(1), [rig.sled.spec(rig.id)])?;
    registry.adopt(rig.sled.spec(rig.id))?;
    registry.offer_dataset(rig.id, ZONE).await?;
    recovery.finish();
    let found =
        registry.consumer("test").locate(rig.sled.real_path(&zone)).await?;
    assert_eq!(found, zone);
    Ok(())
}
