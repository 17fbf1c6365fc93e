//! `zpool` and `zfs`. A pool, a dataset and a zvol are each a directory.

use std::collections::BTreeSet;
use std::io;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::{Claim, DatasetName, ManagedDisk, PoolName, Withdrawn};
use tokio::fs;
use uuid::{Uuid, uuid};

use super::{Os, names_in};
use crate::error::{Result, require_success};

pub const M2_POOLS: [Uuid; 2] = [
    uuid!("00000000-0000-4000-8000-00000000000a"),
    uuid!("00000000-0000-4000-8000-00000000000b"),
];

pub const M2_DATASETS: [DatasetName; 4] = [
    DatasetName::CONFIG,
    DatasetName::CRASH,
    DatasetName::M2_DEBUG,
    DatasetName::UPDATE,
];

impl Os {
    pub(super) async fn format_m2s(&self) {
        for pool in M2_POOLS.map(PoolName::Internal) {
            for dataset in M2_DATASETS {
                let name = format!("{pool}/{dataset}");
                // A broken M.2 shows as errors in the consumers that use it.
                _ = fs::create_dir_all(self.mount_point(&name)).await;
            }
        }
    }

    /// The U.2s' pools, wanted or not.
    pub async fn zpool_list(&self) -> io::Result<Vec<Uuid>> {
        let names = names_in(&self.root.join("pool/ext")).await?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// A U.2's datasets, down to the zone roots.
    pub async fn zfs_list(
        &self,
        pool: PoolName,
    ) -> io::Result<BTreeSet<DatasetName>> {
        let mut datasets = BTreeSet::new();
        for parent in ["", "crypt/", "crypt/zone/"] {
            let directory = self.mount_point(&format!("{pool}/{parent}"));
            let names = names_in(&directory).await?.into_iter();
            let names = names.filter(|name| directory.join(name).is_dir());
            datasets.extend(names.flat_map(|n| format!("{parent}{n}").parse()));
        }
        datasets.remove("crypt");
        Ok(datasets)
    }

    /// The real directory of a dataset.
    pub fn mount_point(&self, zfs_name: &str) -> Utf8PathBuf {
        mount_point(&self.root, zfs_name)
    }

    pub async fn zfs_create(&self, dataset: &Claim) -> io::Result<()> {
        fs::create_dir_all(self.mount_point(&dataset.zfs_name())).await
    }

    /// A withdrawn dataset cannot be claimed, so the command holds the disk.
    pub async fn zfs_destroy(
        &self,
        disk: ManagedDisk<'_>,
        proof: &Withdrawn,
    ) -> Result<()> {
        let directory = self.mount_point(&proof.zfs_name());
        require_success(
            disk.command("rm").arg("-rf").arg(directory).output().await?,
        )
    }
}

pub(super) fn mount_point(root: &Utf8Path, zfs_name: &str) -> Utf8PathBuf {
    match zfs_name.strip_prefix("oxi_") {
        Some(name) => root.join("pool/int").join(name),
        None => root.join("pool/ext").join(zfs_name.trim_start_matches("oxp_")),
    }
}
