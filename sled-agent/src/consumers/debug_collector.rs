//! The debug collector: it gathers rotated logs and dumps on one debug dataset.
//!
//! Between cycles it has only a `Location`, which holds no disk.

use std::time::{Duration, UNIX_EPOCH};

use disk_lease::{
    Consumer, DatasetName, DirEntry, Lease, LeasedPath, Location,
};
use slog::{Logger, warn};

use super::DumpDevices;
use super::zone_logs::if_there;
use crate::error::Result;

const CYCLE: Duration = Duration::from_secs(1);

pub struct DebugCollector {
    log: Logger,
    consumer: Consumer,
    dump_devices: DumpDevices,
}

impl DebugCollector {
    pub fn spawn(log: &Logger, consumer: Consumer, dump_devices: DumpDevices) {
        tokio::spawn(Self { log: log.clone(), consumer, dump_devices }.run());
    }

    async fn run(self) {
        let mut debug_disks = self.consumer.watch(DatasetName::DEBUG);
        loop {
            if let Err(error) = self.cycle().await {
                warn!(self.log, "cannot collect debug data: {error}");
            }
            // `changed` is cancel-safe.
            _ = tokio::time::timeout(CYCLE, debug_disks.changed()).await;
        }
    }

    async fn cycle(&self) -> Result<()> {
        let chosen = match self.dump_devices.directory() {
            Some(still_usable) => Some(still_usable),
            None => self.least_used().await,
        };
        self.dump_devices.set_directory(chosen.as_ref()).await?;
        let Some(chosen) = chosen else { return Ok(()) };

        let lease = self.consumer.lease(chosen.disk())?;
        let archive = lease.disk().path(&chosen)?;
        let collect = async {
            for source in self.consumer.lease_all(DatasetName::ZONE) {
                let work = archive_rotated_logs(&source, &archive);
                let result = source.run_until_release_requested(work).await;
                if let Ok(Err(error)) = result {
                    warn!(self.log, "cannot archive logs: {error}");
                }
            }
            self.dump_devices.savecore(&chosen).await
        };
        lease.run_until_release_requested(collect).await?
    }

    async fn least_used(&self) -> Option<Location> {
        let mut candidates = Vec::new();
        for lease in self.consumer.lease_all(DatasetName::DEBUG) {
            if let Ok(debug) = lease.disk().dataset(DatasetName::DEBUG)
                && let Ok(entries) = debug.root().walk().await
            {
                let used: u64 =
                    entries.flatten().map(|e| e.metadata().len()).sum();
                candidates.push((used, debug.location()));
            }
        }
        candidates.into_iter().min().map(|(_, location)| location)
    }
}

/// Moves each zone's rotated logs to `archive`, which may be on another disk.
async fn archive_rotated_logs(
    source: &Lease,
    archive: &LeasedPath<'_>,
) -> Result<()> {
    let zones = source.disk().dataset(DatasetName::ZONE)?;
    for zone in zones.root().read_dir().await?.flatten() {
        let logs = async {
            zones.nested(zone.file_name())?.join("log")?.read_dir().await
        };
        for log in if_there(logs.await)?.into_iter().flatten().flatten() {
            if log.metadata().is_file() && log.file_name().contains(".log.") {
                move_log(&log, &archive.join(zone.file_name())?).await?;
            }
        }
    }
    Ok(())
}

/// Cancel-safe: the log is removed only once its copy is durable, and a copy
/// that was cut short is overwritten by the next.
async fn move_log(
    log: &DirEntry<'_>,
    directory: &LeasedPath<'_>,
) -> Result<()> {
    // Every boot rotates to the same names.
    let time = log.metadata().modified().duration_since(UNIX_EPOCH);
    let millis = time.unwrap_or_default().as_millis();
    let copy = directory.join(format!("{}.{millis}", log.file_name()))?;

    directory.create_dir_all().await?;
    log.path().copy(&copy).await?;
    copy.open_read_write().await?.sync_all().await?;
    directory.sync_dir().await?;
    Ok(log.path().remove_file().await?)
}
