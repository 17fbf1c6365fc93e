//! Zone bundles. When a zone stops, its logs are gathered from every U.2 and
//! stored as a tarball on each M.2.

use std::io::{self, Read};

use disk_lease::{
    Blocking, Claim, Consumer, DatasetName, Lease, LeasedFile, LeasedPath,
    Location, ReadOnly,
};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::download::{ChooseRange, Download};
use super::zone_logs::{self, if_there};
use crate::error::{Error, Result};
use crate::os::Os;

const SNAPSHOT: &str = "zone-bundle";

#[derive(Clone)]
pub struct ZoneBundler {
    consumer: Consumer,
    os: Os,
}

impl ZoneBundler {
    pub fn new(consumer: Consumer, os: &Os) -> Self {
        Self { consumer, os: os.clone() }
    }

    /// Bundles the logs of the zone that `claim` is for, from a snapshot of its
    /// root where there can be one.
    pub async fn create(&self, claim: &Claim) -> Result<()> {
        // The zone's disk may be leaving, and so grant no new leases. The zone's
        // claim can still lend one, through which the disk is read by name.
        let own = claim.lend(self.consumer.name())?.with_purpose(claim.key());
        let root = own.disk().dataset(claim.location().dataset().clone())?;
        if !self.os.zfs_snapshot(&root, SNAPSHOT).await? {
            return self.store(&own, root.location(), claim.key()).await;
        }
        let snapshot = root.snapshot(SNAPSHOT)?.location();
        let stored = self.store(&own, snapshot, claim.key()).await;
        stored.and(self.os.zfs_destroy_snapshot(&root, SNAPSHOT).await)
    }

    /// Writes the bundle to each M.2, and succeeds if any of them stores it.
    async fn store(
        &self,
        own: &Lease,
        root: Location,
        zone: &str,
    ) -> Result<()> {
        let mut result = Err(Error::Unavailable("there is no M.2".into()));
        for m2 in self.consumer.lease_each(DatasetName::M2_DEBUG) {
            let own = own.lend(self.consumer.name())?;
            let (consumer, root) = (self.consumer.clone(), root.clone());
            let zone = zone.to_owned();
            let written = m2.dataset().root().spawn_blocking(move |bundles| {
                bundles.sweep_staged()?;
                write(
                    &bundles.join(file_name(&zone))?,
                    &consumer,
                    own,
                    &root,
                    &zone,
                )
            });
            result = result.or(written.await?.map_err(Error::from));
        }
        result
    }

    /// Streams the latest bundle of `zone`.
    pub async fn download(
        &self,
        zone: &str,
        range: impl ChooseRange,
    ) -> Result<Download> {
        for m2 in self.consumer.lease_each(DatasetName::M2_DEBUG) {
            let path = m2.dataset().join(file_name(zone))?;
            if let Some(download) =
                if_there(path.read_range(range.clone()).await)?
            {
                return Ok(download);
            }
        }
        Err(Error::NotFound(format!("there is no bundle of zone {zone:?}")))
    }
}

fn file_name(zone: &str) -> String {
    format!("{zone}.tar.gz")
}

/// Writes one tarball. It holds one U.2 at a time, so that if it hangs on a dead
/// disk, the others can still be released.
fn write(
    bundle: &LeasedPath<'_, Blocking>,
    consumer: &Consumer,
    own: Lease,
    root: &Location,
    zone: &str,
) -> io::Result<()> {
    let gzip = GzEncoder::new(bundle.stage()?, Compression::fast());
    let mut tar = tar::Builder::new(gzip);
    let mut append = |name, log: LeasedFile<'_, ReadOnly, Blocking>| {
        let (mut header, metadata) =
            (tar::Header::new_gnu(), log.std_metadata()?);
        header.set_metadata(&metadata);
        // A live log may grow, so read only the length that the header states.
        tar.append_data(&mut header, name, log.take(metadata.len()))
    };
    // Live logs are read first, so that one which is archived meanwhile is not
    // missed.
    zone_logs::live(&own.disk().blocking().path(root)?, &mut append)?;
    zone_logs::archived(&own, zone, &mut append)?;
    own.release();
    for lease in consumer.lease_each(DatasetName::DEBUG) {
        if lease.disk_id() != root.disk() {
            zone_logs::archived(&lease, zone, &mut append)?;
        }
    }
    Ok(tar.into_inner()?.finish()?.commit()?)
}
