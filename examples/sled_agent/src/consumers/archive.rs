//! Moving logs to a debug dataset. One path serves a running zone's root, its
//! delegated dataset, the global zone, and a root that has outlived its zone.

use std::time::UNIX_EPOCH;

use disk_lease::{DirEntry, LeasedPath, Result};

use super::zone_logs::if_there;

#[derive(Clone, Copy, PartialEq)]
pub enum Logs {
    /// Those that the zone has finished with, such as `zone.log.0`.
    Rotated,
    All,
}

/// Moves `which` logs in `directory`, if there is one, to `archive`. The two
/// may be on different disks.
///
/// Cancel-safe: a log is removed only once its copy is durable, and a copy that
/// was cut short is overwritten by the next.
pub async fn archive_logs(
    directory: &LeasedPath<'_>,
    which: Logs,
    archive: &LeasedPath<'_>,
) -> Result<()> {
    for log in if_there(directory.read_dir().await)?.into_iter().flatten() {
        // A zone writes its own root, so links and devices are passed over.
        if let Ok(log) = log
            && log.metadata().is_file()
            && (which == Logs::All || log.file_name().contains(".log."))
        {
            move_log(&log, archive).await?;
        }
    }
    Ok(())
}

async fn move_log(log: &DirEntry<'_>, archive: &LeasedPath<'_>) -> Result<()> {
    // Every boot rotates to the same names.
    let time = log.metadata().modified().duration_since(UNIX_EPOCH);
    let millis = time.unwrap_or_default().as_millis();
    let copy = archive.join(format!("{}.{millis}", log.file_name()))?;

    archive.create_dir_all().await?;
    log.path().copy(&copy).await?;
    copy.open().await?.sync_all().await?;
    archive.sync_dir().await?;
    log.path().remove_file().await
}
