//! Counting what outlived the last process.

use std::fmt;
use std::sync::Arc;

use camino::Utf8Path;

use super::Consumer;
use super::shared::Shared;
use super::state::Effect;
use crate::chain::{Claim, PendingClaim};
use crate::count::{Admission, Role};
use crate::io::Disk;
use crate::names::{DiskSpec, Location, Result};

/// A new registry's chance to learn what outlived the last process. No proof is
/// given until it is [finished](Self::finish).
///
/// A new registry has no intent, disks, offers or claims. Give it its intent and
/// adopt every imported pool, and then claim each survivor here. Unlike a
/// [`Consumer`], this can locate and claim on any disk that is wanted or adopted,
/// even one that is releasing.
///
/// ```
/// # use disk_lease::{DiskSpec, Registry, RegistryConfig};
/// # fn main() -> std::io::Result<()> {
/// # let log = slog::Logger::root(slog::Discard, slog::o!());
/// # let surviving_zones = [("oxz_switch", "rpool/zone/oxz_switch")];
/// let (registry, recovery) = Registry::new(&log, RegistryConfig::default())?;
/// registry.adopt(DiskSpec::ramdisk())?;
/// let zones = registry.consumer("zones");
/// for (name, root) in surviving_zones {
///     let root = recovery.locate_dataset(root)?;
///     let claim = recovery.claim(&zones, name, &root, &[])?;
/// }
/// recovery.finish();
/// # Ok(()) }
/// ```
#[must_use = "the registry gives no proof until recovery is finished"]
pub struct Recovery(pub(super) Arc<Shared>);

impl Recovery {
    /// Claims the root and volumes of something that outlived the last process,
    /// such as a running zone. The claim has already begun, and `root` may be a
    /// zvol. Keep the handle for as long as the zone runs, or
    /// [`reconcile_claims`](Consumer::reconcile_claims) will take it for a failed
    /// start.
    ///
    /// Call this once for each survivor. It never refuses a key, so a second call
    /// makes a second claim, which has to be retracted too. The datasets need not
    /// be offered yet, but [`Claim::path`] fails until the root's is.
    ///
    /// # Errors
    ///
    /// If one of the disks is neither wanted nor adopted. The survivor still uses
    /// the others, so those are claimed all the same, as by a start that failed.
    /// Where one pool has two ids, use the earlier, as [`locate`](Self::locate)
    /// does.
    #[track_caller]
    pub fn claim(
        &self,
        consumer: &Consumer,
        key: impl AsRef<str>,
        root: &Location,
        volumes: &[Location],
    ) -> Result<Claim> {
        let (admission, origin) = (Admission::Recovery, consumer.origin());
        let (mut claim, mut outcome) = (None, Ok(()));
        let volumes = volumes.iter().map(|volume| (volume, Role::Volume));
        for (place, role) in [(root, Role::Root)].into_iter().chain(volumes) {
            let claimed = self.disk_for(place).and_then(|disk| {
                let (origin, key) = (origin.clone(), key.as_ref());
                if let Some(PendingClaim { record, .. }) = &mut claim {
                    return record
                        .add_part(&disk.gate, admission, origin, place, role);
                }
                let first = PendingClaim::new(
                    &disk, admission, origin, key, place, role,
                );
                first.map(|first| claim = Some(first))
            });
            outcome = outcome.and(claimed);
        }
        let claim = claim.map(PendingClaim::begin);
        outcome.map(|()| claim.expect("its root was claimed"))
    }

    /// Like [`Consumer::locate`], on any adopted disk. The dataset must be
    /// mounted, and need not be offered.
    ///
    /// # Errors
    ///
    /// As for `Consumer::locate`.
    pub async fn locate(
        &self,
        absolute: impl AsRef<Utf8Path>,
    ) -> Result<Location> {
        let place = self.0.mounts.locate(absolute.as_ref()).await?;
        let disk = self.0.read().counted_disk(place.pool);
        let disk = disk.ok_or_else(|| place.unmanaged())?;
        place.location_if_mounted(disk.spec.id(), &disk.gate)
    }

    /// Like [`Consumer::locate_dataset`], on any wanted or adopted disk.
    ///
    /// # Errors
    ///
    /// As for `Consumer::locate_dataset`.
    pub fn locate_dataset(&self, zfs_name: &str) -> Result<Location> {
        Location::from_zfs_name(zfs_name, |pool| {
            let state = self.0.read();
            let adopted = state.counted_disk(pool).map(|disk| disk.spec.id());
            adopted.or_else(|| state.spec(pool.into()).map(DiskSpec::id))
        })
    }

    /// Says that every pool on the sled has been adopted, wanted or not, and
    /// that whatever outlived the last process has been claimed or stopped.
    pub fn finish(self) {
        self.0.update(|state| {
            (state.recovered, state.affects_every_drain) = (true, true);
            let log = state.log.clone();
            let note = Effect::Info(log, "recovery is finished");
            state.effects.extend([note, Effect::ReadMounts]);
        });
    }

    /// The disk to claim on. A wanted one may be missing, or not yet adopted,
    /// while its zones run, so this starts an adoption if there is none.
    fn disk_for(&self, location: &Location) -> Result<Arc<Disk>> {
        self.0.update(|state| {
            if let Some(spec) = state.spec(location.disk().into())
                && location.is_on(spec)
                && state.counted_disk(spec.pool()).is_none()
                && state.refuse_conflict(spec).is_ok()
            {
                state.add_adoption(spec.clone());
            }
            state.claimable(location)
        })
    }
}

impl fmt::Debug for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recovery").finish_non_exhaustive()
    }
}
