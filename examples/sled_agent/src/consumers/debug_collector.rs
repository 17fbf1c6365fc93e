//! The debug collector: it gathers rotated logs and dumps on one debug dataset.
//!
//! It holds no lease between cycles. It uses whichever debug dataset the dump
//! setting points to, and chooses another when that one is wanted back.

use std::time::Duration;

use camino::Utf8Path;
use disk_lease::{Consumer, DatasetName, LeasedPath, Location};
use slog::{Logger, warn};

use super::DumpDevices;
use super::archive::{Logs, archive_logs};
use super::zone_logs::is_absent;
use crate::error::Result;
use crate::os::Os;

const CYCLE: Duration = Duration::from_secs(1);

pub struct DebugCollector {
    pub log: Logger,
    pub consumer: Consumer,
    pub os: Os,
    pub dump_devices: DumpDevices,
}

impl DebugCollector {
    pub async fn run(self) {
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
        let debug = lease.disk().path(&chosen)?;
        let collect = async {
            for (zone, directory) in self.os.zone_log_directories().await? {
                let archived =
                    self.archive(&directory, debug.join(zone)?).await;
                if let Err(error) = archived
                    && !is_absent(&error)
                {
                    warn!(self.log, "cannot archive logs: {error}");
                }
            }
            self.dump_devices.savecore(&debug).await
        };
        lease.run_until_release_requested(collect).await?
    }

    /// Archives the rotated logs in `directory`. Its disk is found from the path,
    /// and is leased for this call only.
    async fn archive(
        &self,
        directory: &Utf8Path,
        archive: LeasedPath<'_>,
    ) -> disk_lease::Result<()> {
        let leases = self.consumer.leases();
        let logs = leases.locate(directory).await?;
        let work = archive_logs(&logs, Logs::Rotated, &archive);
        leases.run_until_release_requested(work).await?
    }

    async fn least_used(&self) -> Option<Location> {
        let mut candidates = Vec::new();
        for lease in self.consumer.lease_each(DatasetName::DEBUG) {
            let debug = lease.dataset().root();
            let walk = lease.run_until_release_requested(debug.walk());
            if let Ok(Ok(entries)) = walk.await {
                let used: u64 =
                    entries.flatten().map(|e| e.metadata().len()).sum();
                candidates.push((used, debug.location()));
            }
        }
        candidates.into_iter().min().map(|(_, location)| location)
    }
}
