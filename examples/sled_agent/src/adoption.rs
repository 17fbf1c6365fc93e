//! Adopting the disks that the agent finds when it starts.

use std::collections::BTreeSet;
use std::time::Duration;

use disk_lease::{
    DatasetName, DiskIdentity, DiskSpec, DiskState, PoolName, Registry, Release,
};
use slog::{Logger, warn};
use tokio::time::timeout;
use uuid::{Uuid, uuid};

use crate::config::zone_of;
use crate::consumers::Ledger;
use crate::error::{Error, Result};
use crate::os::Os;

const M2_POOLS: [Uuid; 2] = [
    uuid!("00000000-0000-4000-8000-00000000000a"),
    uuid!("00000000-0000-4000-8000-00000000000b"),
];

const M2_DATASETS: [DatasetName; 4] = [
    DatasetName::CONFIG,
    DatasetName::CRASH,
    DatasetName::M2_DEBUG,
    DatasetName::UPDATE,
];

/// A dying pool must not keep the agent from starting.
const MOUNT_DEADLINE: Duration = Duration::from_secs(30);

/// Adopts the ramdisk and the M.2s, and says why any M.2 is missing.
pub async fn adopt_internal(
    registry: &Registry,
    os: &Os,
) -> Result<Vec<String>> {
    let ramdisk = DiskSpec::ramdisk();
    registry.adopt(ramdisk.clone())?;
    registry.offer_dataset(ramdisk.id(), DatasetName::GLOBAL_ZONE).await?;

    let (mut adopted, mut failures) = (Vec::new(), Vec::new());
    for m2 in M2_POOLS.map(|pool| DiskSpec::m2(pool, identity(pool))) {
        let (os, disk) = (os.clone(), m2.clone());
        let import = registry.import(m2.clone(), async move || {
            os.zpool_import(&disk).await?;
            for name in M2_DATASETS {
                // One that is broken shows as errors in those who use it.
                _ = os.create(disk.pool(), &name).await;
            }
            Ok(())
        });
        match with_deadline(async { import.await? }).await {
            Ok(()) => adopted.push(m2.id()),
            Err(error) => {
                failures.push(format!("cannot use {}: {error}", m2.pool()));
            }
        }
    }
    registry.offer_datasets(adopted, M2_DATASETS).await?;
    Ok(failures)
}

/// Adopts the retired disks, the wanted ones that are imported, and then any
/// other pool. Those that are not wanted start out releasing, and so are proved
/// free afresh; this gives their releases.
pub async fn adopt_u2s(
    log: &Logger,
    registry: &Registry,
    os: &Os,
    ledger: &Ledger,
) -> Result<Vec<Release>> {
    let imported = os.zpool_list().await?;
    let is_imported = |disk: &DiskSpec| {
        imported.iter().any(|id| PoolName::External(*id) == disk.pool())
    };
    let wanted = ledger.config().into_iter().flat_map(|c| c.disk_specs());
    // The reconciler adopts a replacement, once the disk that it replaces is
    // free.
    let wanted = wanted
        .filter(|disk| is_imported(disk) && !ledger.replaces_retired(disk));

    let (mut adopted, mut releases) = (BTreeSet::new(), Vec::new());
    for disk in ledger.retired().chain(wanted) {
        if let Err(error) = registry.adopt(disk.clone()) {
            warn!(log, "cannot adopt a disk: {error}");
            continue;
        }
        adopted.insert(disk.pool());
        releases.extend(registry.release(disk.id()));
        if is_imported(&disk) {
            offer_datasets(registry, os, &disk).await?;
        }
    }
    for &pool in &imported {
        if !adopted.contains(&PoolName::External(pool)) {
            // It needs an id of its own even if a replacement is waiting for the
            // pool.
            let is_free = registry.disk_status(pool.into()).is_none();
            let id = if is_free { pool } else { Uuid::new_v4() };
            let disk = DiskSpec::u2(id.into(), pool, identity(pool));
            registry.adopt(disk.clone())?;
            releases.extend(registry.release(disk.id()));
            offer_datasets(registry, os, &disk).await?;
        }
    }
    Ok(releases)
}

/// Offers what survivors may be using. `ZONE` is left to the reconciler, which
/// first wipes the roots that have no zone.
async fn offer_datasets(
    registry: &Registry,
    os: &Os,
    disk: &DiskSpec,
) -> Result<()> {
    let status = registry.disk_status(disk.id());
    let is_wanted = status.is_some_and(|s| s.state == DiskState::Managed);
    let list = async {
        // The last agent may have died before it had mounted everything.
        if is_wanted {
            os.zpool_import(disk).await?;
        }
        os.zfs_list(disk.pool()).await
    };
    let names = match with_deadline(list).await {
        Ok(names) => names,
        Err(error) => return Ok(registry.fail(disk.id(), error).map(drop)?),
    };
    let zones = os.zone_list().await?;
    for name in names.into_iter().filter(|name| *name != DatasetName::ZONE) {
        if zone_of(&name)
            .is_none_or(|root| zones.iter().any(|z| z.name == root))
        {
            registry.offer_dataset(disk.id(), name).await?;
        }
    }
    Ok(())
}

async fn with_deadline<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Error::Unavailable(format!("no answer in {MOUNT_DEADLINE:?}"));
    timeout(MOUNT_DEADLINE, work).await.map_err(late)?
}

/// A real agent reads this from the device that has the pool.
fn identity(pool: Uuid) -> DiskIdentity {
    let (vendor, model) = ("simulated".into(), "directory".into());
    DiskIdentity { vendor, model, serial: pool.to_string() }
}
