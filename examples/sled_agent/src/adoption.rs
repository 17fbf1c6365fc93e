//! Adopting the disks that the agent finds when it starts.

use std::collections::BTreeSet;

use disk_lease::{
    DatasetName, DiskIdentity, DiskSpec, DiskState, PoolName, Registry, Release,
};
use futures::future::join_all;
use slog::{Logger, warn};
use tokio::time::timeout;
use uuid::{Uuid, uuid};

use crate::config::zone_of;
use crate::consumers::Ledger;
use crate::deadline::{DEADLINE, with_deadline};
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

/// Adopts the ramdisk and the M.2s. Returns the reason for each M.2 that could
/// not be adopted.
pub async fn adopt_internal(
    registry: &Registry,
    os: &Os,
) -> Result<Vec<String>> {
    let ramdisk = DiskSpec::ramdisk();
    registry.adopt(ramdisk.clone())?;
    registry.offer_dataset(ramdisk.id(), DatasetName::GLOBAL_ZONE).await?;

    let (mut adopted, mut failures) = (Vec::new(), Vec::new());
    for m2 in M2_POOLS.map(|pool| DiskSpec::m2(pool, identity(pool))) {
        match adopt_m2(registry, os, &m2).await {
            Ok(()) => adopted.push(m2.id()),
            Err(error) => {
                failures.push(format!("cannot use {}: {error}", m2.pool()));
            }
        }
    }
    // One call offers both M.2s, so that no consumer can see one of them alone.
    registry.offer_datasets(adopted, M2_DATASETS).await?;
    Ok(failures)
}

/// Imports an M.2's pool, and creates any datasets that it lacks. Each step has a
/// deadline of its own, so that a slow M.2 is not mistaken for a dead one.
async fn adopt_m2(registry: &Registry, os: &Os, m2: &DiskSpec) -> Result<()> {
    let (importer, disk) = (os.clone(), m2.clone());
    let import = async move || importer.zpool_import(&disk).await;
    with_deadline(registry.import(m2.clone(), import)).await??;
    let lease = registry.consumer("start-up").lease(m2.id())?;
    for name in M2_DATASETS {
        // If one dataset is broken, its consumers will report that, and the other
        // datasets are still useful. Only a hang makes the M.2 unusable.
        _ = timeout(DEADLINE, os.zfs_create(lease.disk(), &name)).await?;
    }
    Ok(())
}

/// Brings the ledger up to date from the U.2s, if an M.2's copy was unreadable.
///
/// The copy that was read may then still want a disk that has been expunged. So
/// only the `CONFIG` dataset of each such disk is offered, and no consumer but
/// the ledger can use it. A newer copy may name more disks, which are read in
/// turn.
pub async fn find_newest_ledger(
    log: &Logger,
    registry: &Registry,
    os: &Os,
    ledger: &mut Ledger,
) -> Result<()> {
    let Some(spares) = ledger.spare_copies() else { return Ok(()) };
    while let Some(config) = ledger.config() {
        registry
            .use_only_these_disks(config.generation, config.disk_specs())?;
        let disks = config.disk_specs().filter(|d| !ledger.replaces_retired(d));
        let offers = disks.map(|disk| offer_ledger_copy(registry, os, disk));
        for error in join_all(offers).await.into_iter().filter_map(Result::err)
        {
            warn!(log, "cannot look for the ledger on a U.2: {error}");
        }
        if !ledger.catch_up(spares).await {
            break;
        }
    }
    Ok(())
}

async fn offer_ledger_copy(
    registry: &Registry,
    os: &Os,
    disk: DiskSpec,
) -> Result<()> {
    let (os, id) = (os.clone(), disk.id());
    let import = registry.import(disk.clone(), async move || {
        // A blank disk must not be formatted until it is known to be wanted.
        if !os.zpool_exists(&disk).await? {
            return Err(Error::Unavailable(format!("disk {id} has no pool")));
        }
        os.zpool_import(&disk).await?;
        os.zfs_list(disk.pool()).await
    });
    if !with_deadline(import).await??.contains(&DatasetName::CONFIG) {
        return Ok(());
    }
    with_deadline(registry.offer_dataset(id, DatasetName::CONFIG)).await
}

/// Adopts the retired disks, then the wanted disks that are imported, and then
/// any other imported pool.
///
/// A disk that is not wanted starts out releasing, so this process proves again
/// that it is free. Returns the releases of those disks.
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
    // A disk that replaces a retired one is left to the reconciler, which adopts
    // it once the retired disk is free.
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
            // The ledger does not name this pool, so make up an id for it. Use
            // the pool's own id unless a disk has that already.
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

/// Offers the datasets that surviving zones may be using. `ZONE` is left to the
/// reconciler, which first destroys the roots that no longer have a zone.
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
            let (os, spec) = (os.clone(), disk.clone());
            let mount = async move || os.zpool_import(&spec).await;
            registry.import(disk.clone(), mount).await??;
        }
        os.zfs_list(disk.pool()).await
    };
    let mut names = match with_deadline(list).await {
        Ok(names) => names,
        Err(error) => return Ok(registry.fail(disk.id(), error).map(drop)?),
    };
    let zones = os.zone_list().await?;
    let is_installed = |root| zones.iter().any(|zone| zone.name == root);
    names.retain(|name| {
        *name != DatasetName::ZONE
            && zone_of(name).map(str::to_owned).is_none_or(is_installed)
    });
    Ok(registry.offer_datasets([disk.id()], names).await?)
}

/// A real agent would read the identity from the device that has the pool.
fn identity(pool: Uuid) -> DiskIdentity {
    let (vendor, model) = ("simulated".into(), "directory".into());
    DiskIdentity { vendor, model, serial: pool.to_string() }
}
