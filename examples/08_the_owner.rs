//! Lesson 8: the owner takes a disk from import to export.
//!
//! `TestSled` has been the owner so far. The registry never runs `zpool` or
//! `zfs`. The owner gives it a closure for each, which it runs when that is
//! safe, and to its end even if the caller stops waiting. `TestPools` stands in
//! for ZFS here.

use std::io;
use std::time::Duration;

use disk_lease::testing::TestPools;
use disk_lease::{
    DatasetName, DiskId, DiskIdentity, DiskSpec, Generation, Registry,
    ReleaseError, Removal,
};
use uuid::Uuid;

/// Gives the registry's error, or else that of `zfs destroy`.
async fn delete(
    registry: &Registry,
    zfs: &TestPools,
    id: DiskId,
) -> Result<io::Result<()>, ReleaseError> {
    let (name, if_free_now) = (DatasetName::DEBUG, Duration::ZERO);
    let zfs = zfs.clone();
    registry
        .destroy_dataset(id, name, if_free_now, async move |proof| {
            zfs.destroy(&proof.zfs_name())
        })
        .await
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let zfs = TestPools::new();
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let (registry, recovery) = zfs.registry(&log);
    recovery.finish();

    let [vendor, model, serial] = ["acme", "u2", "1"].map(String::from);
    let id = DiskId(Uuid::new_v4());
    let hardware = DiskIdentity { vendor, model, serial };
    let disk = DiskSpec::u2(id, Uuid::new_v4(), hardware);
    registry.use_only_these_disks(Generation(1), [disk.clone()])?;

    // An import holds the disk too. Its deadline stops only the waiting.
    let (zpool, debug) =
        (zfs.clone(), format!("{}/{}", disk.pool(), DatasetName::DEBUG));
    let import = registry.import(disk, async move || zpool.create(&debug));
    tokio::time::timeout(Duration::from_secs(60), import).await???;
    registry.offer_dataset(id, DatasetName::DEBUG).await?;

    // A dataset that is in use is not destroyed, and stays usable.
    let lease = registry.consumer("logger").lease(id)?;
    let log = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
    let file = log.create().await?;
    let refused = delete(&registry, &zfs, id).await;
    assert!(matches!(refused, Err(ReleaseError::Busy(_))));
    assert!(log.try_exists().await?);

    file.close().await?;
    delete(&registry, &zfs, id).await??;
    assert!(log.try_exists().await.is_err());
    lease.release();

    // An export spends the proof, and the mount table must then agree.
    for release in registry.use_only_these_disks(Generation(2), [])? {
        let proof = release.relinquished().await?;
        let zfs = zfs.clone();
        proof.export(async move |proof| zfs.export(proof.pool())).await??;
    }

    let inventory = registry.inventory();
    assert_eq!(inventory.progress(id, Generation(2)), Removal::Exported);
    println!("{inventory}");
    Ok(())
}
