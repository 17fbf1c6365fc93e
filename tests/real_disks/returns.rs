//! A pool that comes back after it was exported, or after its disk was pulled.

use std::io;

use camino::Utf8Path;
use disk_lease::{DiskState, Generation, Relinquished, Removal};
use rustix::mount::{UnmountFlags, unmount};
use tokio::io::AsyncWriteExt;

use crate::outsiders::Outsiders;
use crate::process::until;
use crate::sled::{
    self, lease, look_at_mounts, mount_dataset, mount_debug, names, path,
    proof, state,
};

/// Spends a proof on unmounting the pool's only dataset.
async fn export(proof: Relinquished, dir: &Utf8Path) {
    let dir = dir.to_owned();
    let export = proof.export(async move |_| {
        io::Result::Ok(unmount(dir.as_str(), UnmountFlags::empty())?)
    });
    export.await.unwrap().unwrap();
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_pool_mounted_after_its_export_is_releasing_again() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let progress = || sled.registry().inventory().progress(id, Generation(2));
    let dir = mount_dataset(&sled, id, "crypt/debug");
    let release = sled.expunge(id).await;
    export(proof(&release).await, &dir).await;
    assert_eq!(progress(), Removal::Exported);

    // The first time, only the request for a proof can find the mount. The
    // second time, an unrelated read of the table finds it first.
    for is_table_read_first in [false, true] {
        mount_dataset(&sled, id, "crypt/debug");
        let outsiders = Outsiders::using(&dir);
        if is_table_read_first {
            look_at_mounts(&sled).await;
            assert_eq!(progress(), Removal::Releasing);
            let inventory = sled.registry().inventory();
            assert_eq!(inventory.relinquished_through, Some(Generation(1)));
            assert_eq!(inventory.exported_through, Some(Generation(1)));
        }
        let proof = outsiders.delay(&release).await;
        assert_eq!(progress(), Removal::Relinquished);

        export(proof, &dir).await;
        assert!(names(&dir).is_empty(), "it is still mounted");
        let inventory = sled.registry().inventory();
        assert_eq!(inventory.exported_through, Some(Generation(2)));
    }
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_pulled_disk_that_returns_with_a_claim_has_its_staged_file_swept() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let (registry, volume) = (sled.registry(), mount_debug(&sled, id));
    let holder = lease(&sled, id);
    let _claim = path(&holder, "").prepare_claim("zone").unwrap().begin();
    let mut staged = path(&holder, "abandoned").stage().await.unwrap();
    staged.write_all(b"never committed").await.unwrap();
    staged.sync_all().await.unwrap();

    volume.shut_down();
    drop(staged);
    holder.release();
    registry.flush().await;
    registry.lose(id).unwrap();
    until("it unmounts", || volume.try_unmount().is_ok()).await;

    volume.mount();
    registry.adopt(sled.spec(id)).unwrap();
    until("it is managed", || state(&sled, id) == DiskState::Managed).await;
    assert_eq!(registry.consumer("test").claims().len(), 1);
    assert!(names(&volume.dir)[0].starts_with(".disk-lease-staged."));

    // The sweep must still spare a file that is being staged now.
    let holder = lease(&sled, id);
    let live = path(&holder, "live").stage().await.unwrap();
    assert_eq!(path(&holder, "").sweep_staged().await.unwrap(), 1);
    live.commit().await.unwrap();
    assert_eq!(names(&volume.dir), ["live", "lost+found"]);
}
