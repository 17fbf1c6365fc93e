//! Once an offer has returned, the library knows where the dataset is mounted.

use std::fs;

use disk_lease::{DatasetName, ErrorKind};

use crate::namespace::{mount_tmpfs, scratch};
use crate::outsiders::Outsiders;
use crate::sled::{self, mount_dataset};
use crate::volume::{bind_at, unmount_lazily, unmount_now};

/// A dataset that the test sled does not offer by itself.
const DATA: &str = "crypt/data";

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_claim_made_at_once_has_the_path_where_its_dataset_is_mounted() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let consumer = sled.registry().consumer("test");
    for n in 0..100 {
        for parent in [DATA, DatasetName::DEBUG.as_str()] {
            let name: DatasetName = format!("{parent}/{n}").parse().unwrap();
            let root = sled.location(id, name.clone());
            let away = scratch().join(format!("away/{name}"));
            fs::create_dir_all(sled.real_path(&root)).unwrap();
            mount_tmpfs(&root.zfs_name(), &away);

            // The debug dataset's offer covers those that are mounted later.
            if parent == DATA {
                sled.registry().offer_dataset(id, name).await.unwrap();
            }
            let claim = consumer.prepare_claim("key", &root).unwrap().begin();
            assert_eq!(claim.path().await.unwrap(), away);
            claim.retract();
        }
    }
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_claim_has_no_path_unless_its_dataset_is_offered_and_mounted() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let root = sled.location(id, DATA.parse().unwrap());
    let consumer = sled.registry().consumer("test");
    let claim = consumer.prepare_claim("key", &root).unwrap().begin();
    let refusal = async || claim.path().await.unwrap_err().kind();

    let dir = mount_dataset(&sled, id, DATA);
    assert_eq!(refusal().await, ErrorKind::NotOffered);

    // The offer sees it mounted, and the unmount leaves its directory behind.
    sled.registry().offer_dataset(id, root.dataset().clone()).await.unwrap();
    unmount_now(&dir);
    assert_eq!(refusal().await, ErrorKind::NotMounted);

    mount_tmpfs(&root.zfs_name(), &dir);
    assert_eq!(claim.path().await.unwrap(), dir);
}

/// How a process uses a dataset that is about to be unmounted lazily.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Direct,
    NestedDataset,
    BindMount,
    OtherNamespace,
    MappingOnly,
    /// Like `Direct`, in a dataset that was also offered before it was mounted.
    OfferedEarly,
}

macro_rules! tests {
    ($($name:ident: $how:ident;)*) => {$(
        #[tokio::test]
        #[ignore = "needs root: run .ci/real-disks"]
        async fn $name() {
            offer_and_unmount_lazily(Use::$how).await;
        }
    )*};
}

tests! {
    a_lazy_unmount_hides_no_process_in_the_dataset: Direct;
    a_lazy_unmount_hides_no_process_in_a_nested_dataset: NestedDataset;
    a_lazy_unmount_hides_no_process_in_a_bind_mount: BindMount;
    a_lazy_unmount_hides_no_process_in_another_namespace: OtherNamespace;
    a_lazy_unmount_hides_no_process_with_only_a_mapping: MappingOnly;
    a_lazy_unmount_hides_no_process_after_a_repeated_offer: OfferedEarly;
}

/// The unmount follows the offer at once, so an offer that only started a read
/// of the mount table would lose the race in most of the 20 rounds.
async fn offer_and_unmount_lazily(how: Use) {
    let Some((sled, ids)) = sled::isolated::<20>().await else { return };
    for id in ids {
        if how == Use::OfferedEarly {
            sled.registry()
                .offer_dataset(id, DATA.parse().unwrap())
                .await
                .unwrap();
        }
        let dir = mount_dataset(&sled, id, DATA);
        let bound = scratch().join("bound");
        let outsiders = match how {
            Use::Direct | Use::OfferedEarly => Outsiders::using(&dir),
            Use::NestedDataset => {
                let nested = format!("{DATA}/nested");
                Outsiders::using(&mount_dataset(&sled, id, &nested))
            }
            Use::BindMount => Outsiders::using(&bind_at(&dir, bound.clone())),
            Use::OtherNamespace => {
                Outsiders::in_another_namespace("true", &dir).await
            }
            Use::MappingOnly => Outsiders::mapping(&dir).await,
        };

        sled.registry().offer_dataset(id, DATA.parse().unwrap()).await.unwrap();
        unmount_lazily(&dir);
        if how == Use::BindMount {
            unmount_lazily(&bound);
        }
        _ = outsiders.delay(&sled.expunge(id).await).await;
    }
}
