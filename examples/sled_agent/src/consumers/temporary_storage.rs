//! Temporary storage: a zone's logs, zipped into a file that has no name.

use std::io::{self, Seek};

use disk_lease::{Consumer, DatasetName, OwnedFile, Writable};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::zone_logs::{self, Visitor, if_there};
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
        let consumer = self.0.clone();

        let zipped =
            debug.root().tempfile().await?.spawn_blocking(move |file| {
                let (mut zip, mut count) = (ZipWriter::new(file), 0);
                for_each_log(&consumer, &zone, &mut |name, mut log| {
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

/// Live logs come first, so one that is archived meanwhile is not missed.
fn for_each_log(
    consumer: &Consumer,
    zone: &str,
    visit: &mut impl Visitor,
) -> io::Result<()> {
    for lease in consumer.lease_each(DatasetName::ZONE) {
        if let Some(root) = if_there(lease.dataset().nested(zone))? {
            zone_logs::live(&root.root().blocking(), visit)?;
        }
    }
    let mut archives = consumer.lease_each(DatasetName::DEBUG);
    archives.try_for_each(|lease| zone_logs::archived(&lease, zone, visit))
}
