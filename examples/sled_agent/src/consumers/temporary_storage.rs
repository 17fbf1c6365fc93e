//! Temporary storage: a zone's logs, zipped into a file that has no name.

use std::io;

use disk_lease::{Consumer, DatasetName};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::download::{ChooseRange, Download};
use super::zone_logs::{self, Visitor, if_there};
use crate::error::{Error, Result};

pub struct TemporaryStorage(Consumer);

impl TemporaryStorage {
    pub fn new(consumer: Consumer) -> Self {
        Self(consumer)
    }

    /// Zips the logs into a temporary file, which lasts for as long as the stream
    /// does. No directory lists the file, but inventory shows it as a holder.
    pub async fn zip_logs(
        &self,
        zone: String,
        range: impl ChooseRange,
    ) -> Result<Download> {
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
                let file = zip.finish().map_err(io::Error::from)?;
                let metadata = file.metadata()?;
                let range = range(metadata.len());
                Ok((
                    metadata,
                    file.into_owned()?.into_async().into_stream(range),
                ))
            });
        zipped.await?
    }
}

/// Visits live logs first, so that one which is archived meanwhile is not missed.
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
