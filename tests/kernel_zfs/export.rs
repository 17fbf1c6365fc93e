//! A healthy pool, from its import to its export.

use std::{fs, io};

use disk_lease::{
    DatasetName, DiskState, ErrorKind, Generation, ReleaseError, Removal,
    Withdrawn,
};

use crate::run::{run, try_run};
use crate::sled::{
    self, PATIENCE, end, export, is_exported, lease, nested, outsider, path,
    proof,
};

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn ends_a_path_that_is_typed_by_hand() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    let registry = sled.registry();
    let progress = || registry.inventory().progress(pool.id, Generation(2));
    let typed = pool.path("file");
    let release = sled.expunge(pool.id).await;

    // The control: a proof alone stops nobody.
    let first = proof(&release).await;
    fs::write(&typed, "by hand").unwrap();
    let pretence = first.export(async |_| io::Result::Ok(())).await;
    assert!(matches!(pretence, Err(ReleaseError::StillMounted(_))));

    let second = proof(&release).await;
    let latecomer = outsider(|c| c.current_dir(pool.path("")));
    let busy = pool.clone();
    let refusal =
        second.export(async move |_| busy.try_export()).await.unwrap();
    assert!(refusal.unwrap_err().contains("busy"));
    assert_eq!(progress(), Removal::Relinquished);
    assert_eq!(registry.inventory().exported_through, Some(Generation(1)));
    end(latecomer);

    export(&sled, &release, &pool).await;
    assert_eq!(progress(), Removal::Exported);
    assert_eq!(registry.inventory().exported_through, Some(Generation(2)));
    assert_eq!(pool.state(), None);
    assert_eq!(fs::read(&typed).unwrap_err().kind(), io::ErrorKind::NotFound);
    assert_eq!(
        fs::write(&typed, "").unwrap_err().kind(),
        io::ErrorKind::NotFound
    );

    registry.use_only_these_disks(Generation(3), [sled.spec(pool.id)]).unwrap();
    let (owner, returning) = (registry.clone(), pool.clone());
    let import = registry.import(sled.spec(pool.id), async move || {
        returning.import();
        io::Result::Ok(owner.disk_status(returning.id).unwrap().state)
    });
    assert_eq!(import.await.unwrap().unwrap(), DiskState::Importing);
    registry.offer_dataset(pool.id, DatasetName::DEBUG).await.unwrap();
    assert!(!is_exported(&sled, pool.id));
    let holder = lease(&sled, pool.id);
    assert_eq!(path(&holder, "file").read().await.unwrap(), b"by hand");
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn of_a_pool_whose_nested_dataset_came_and_went() {
    let Some((sled, [pool, other])) = sled::boot().await else { return };
    let (registry, name) = (sled.registry(), pool.dataset(nested()));
    let holder = lease(&sled, pool.id);
    let write = async || {
        holder.disk().dataset(nested())?.join("file")?.write("inner").await
    };
    write().await.unwrap();
    let by_path = path(&holder, "nested/file").read().await;
    assert_eq!(by_path.unwrap_err().kind(), ErrorKind::MountPoint);

    // ZFS refuses to destroy a dataset that has a snapshot.
    run(&["zfs", "snapshot", &format!("{name}@s")]);
    let destroy = async |flags: &'static str| {
        let destroy = async move |proof: &Withdrawn| {
            try_run(&["zfs", "destroy", flags, &proof.zfs_name()])
        };
        let destroyed =
            registry.destroy_dataset(pool.id, nested(), PATIENCE, destroy);
        destroyed.await.unwrap()
    };
    destroy("-v").await.unwrap_err();
    write().await.unwrap();
    destroy("-r").await.unwrap();
    assert_eq!(write().await.unwrap_err().kind(), ErrorKind::NotMounted);

    // This one takes over its place, and its device and mount numbers.
    let impostor = other.dataset("impostor");
    let mountpoint = format!("mountpoint={}", pool.path("nested"));
    run(&["zfs", "create", "-o", &mountpoint, &impostor]);
    assert_eq!(write().await.unwrap_err().kind(), ErrorKind::NotMounted);
    assert!(!pool.path("nested/file").exists());
    run(&["zfs", "destroy", &impostor]);

    run(&["zfs", "create", &name]);
    write().await.unwrap();
    assert_eq!(fs::read(pool.path("nested/file")).unwrap(), b"inner");
    holder.release();
    export(&sled, &sled.expunge(pool.id).await, &pool).await;
}
