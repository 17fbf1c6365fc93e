//! Lesson 8: the owner takes a disk from import to export.
//!
//! `TestSled` has been the owner so far. The registry never runs `zpool` or
//! `zfs`. It tells the owner when each is safe, and `TestPools` stands in here.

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
    registry
        .destroy_dataset(id, name, if_free_now, async |proof| {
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

    // An import holds the disk too. If `?` drops it, the disk has failed.
    let import = registry.import(disk.clone())?;
    zfs.create(&format!("{}/{}", disk.pool(), DatasetName::DEBUG))?;
    import.adopted();
    registry.offer_dataset(id, DatasetName::DEBUG)?;

    // A dataset that is in use is not destroyed, and stays usable.
    let lease = registry.consumer("logger").lease(id)?;
    let log = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
    let file = log.create().await?;
    let refused = delete(&registry, &zfs, id).await;
    assert!(matches!(refused, Err(ReleaseError::TimedOut(_))));
    assert!(log.try_exists().await?);

    file.close().await?;
    delete(&registry, &zfs, id).await??;
    assert!(log.try_exists().await.is_err());
    lease.release();

    // An export spends the proof, and the mount table must then agree.
    for release in registry.use_only_these_disks(Generation(2), [])? {
        let proof = release.relinquished().await?;
        proof.export(async |proof| zfs.export(proof.pool())).await??;
    }

    let inventory = registry.inventory();
    assert_eq!(inventory.progress(id, Generation(2)), Removal::Exported);
    println!("{inventory}");
    Ok(())
}
