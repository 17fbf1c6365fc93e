//! Temporary storage: a zone's logs, zipped into a file that has no name.

use std::io::{self, Seek};

use disk_lease::{Consumer, DatasetName, OwnedFile, Writable};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::zone_logs;
use crate::error::{Error, Result};

pub struct TemporaryStorage(Consumer);

impl TemporaryStorage {
    pub fn new(consumer: Consumer) -> Self {
        Self(consumer)
    }

    /// The file lasts as long as the response that streams it. No listing shows
    /// it, and inventory does.
    pub async fn zip_logs(&self, zone: String) -> Result<OwnedFile<Writable>> {
        let lease = self.0.lease_any(DatasetName::DEBUG)?.with_purpose(&zone);
        let debug = lease.disk().dataset(DatasetName::DEBUG)?;
        let sources = self.0.lease_all(DatasetName::ZONE);

        let zipped =
            debug.root().tempfile().await?.spawn_blocking(move |file| {
                let (mut zip, mut count) = (ZipWriter::new(file), 0);
                zone_logs::for_each(&sources, &zone, |name, mut log| {
                    count += 1;
                    zip.start_file(name, SimpleFileOptions::default())?;
                    io::copy(&mut log, &mut zip).map(drop)
                })?;
                if count == 0 {
                    return Err(Error::NotFound(format!(
                        "{zone:?} has no logs"
                    )));
                }
                let mut file = zip.finish().map_err(io::Error::from)?;
                file.rewind()?;
                Ok(file.into_owned()?.into_async())
            });
        zipped.await?
    }
}
