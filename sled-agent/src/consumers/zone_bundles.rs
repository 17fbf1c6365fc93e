//! Zone bundles: a stopping zone's logs, from every U.2, as a tarball on each
//! M.2.

use std::io::{self, Read};

use disk_lease::{
    Blocking, Claim, Consumer, DatasetName, Lease, LeasedPath, ManagedDisk,
    Mode, OwnedFile,
};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::zone_logs::{self, if_there};
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct ZoneBundler(Consumer);

impl ZoneBundler {
    pub fn new(consumer: Consumer) -> Self {
        Self(consumer)
    }

    /// Bundles the logs of the zone whose root is claimed. One M.2 is enough.
    pub async fn create(&self, zone: &str, root: &Claim) -> Result<()> {
        let mut result = Err(Error::Unavailable("there is no M.2".into()));
        for m2 in self.0.lease_all(DatasetName::M2_DEBUG) {
            // The zone's own disk may grant no more leases, but its claim lends
            // one.
            let own = root.lend(self.0.name())?.with_purpose(zone);
            let mut sources = self.0.lease_all(DatasetName::DEBUG);
            sources.retain(|lease| lease.disk_id() != own.disk_id());
            sources.push(own);

            let zone = zone.to_owned();
            let written = m2.disk().spawn_blocking(move |m2| {
                m2.dataset(DatasetName::M2_DEBUG)?.root().sweep_staged()?;
                write(&bundle_path(m2, &zone)?, &sources, &zone)
            });
            result = result.or(written.await?.map_err(Error::from));
        }
        result
    }

    /// The latest bundle of `zone`.
    pub async fn open(&self, zone: &str) -> Result<OwnedFile> {
        for m2 in self.0.lease_all(DatasetName::M2_DEBUG) {
            let path = bundle_path(m2.disk(), zone)?;
            if let Some(file) = if_there(path.open().await)? {
                return Ok(file.into_owned()?);
            }
        }
        Err(Error::NotFound(format!("there is no bundle of zone {zone:?}")))
    }
}

fn bundle_path<'lease, M: Mode>(
    m2: ManagedDisk<'lease, M>,
    zone: &str,
) -> disk_lease::Result<LeasedPath<'lease, M>> {
    m2.dataset(DatasetName::M2_DEBUG)?.join(format!("{zone}.tar.gz"))
}

fn write(
    bundle: &LeasedPath<'_, Blocking>,
    sources: &[Lease],
    zone: &str,
) -> io::Result<()> {
    let gzip = GzEncoder::new(bundle.stage()?, Compression::fast());
    let mut tar = tar::Builder::new(gzip);
    zone_logs::for_each(sources, zone, |name, log| {
        let mut header = tar::Header::new_gnu();
        let size = log.metadata()?.len();
        header.set_size(size);
        header.set_mode(0o644);
        // A live log grows while it is read.
        tar.append_data(&mut header, name, log.take(size))
    })?;
    Ok(tar.into_inner()?.finish()?.commit()?)
}
