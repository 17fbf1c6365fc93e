//! Moving logs to a debug dataset. The same code serves a running zone's root,
//! its delegated dataset, the global zone, and a root that no longer has a zone.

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
/// may be on different disks. If a log cannot be moved, the rest are still tried,
/// and the first error is returned.
///
/// Cancel-safe: a log is removed only once its copy is durable, and a copy that
/// was cut short is overwritten by the next.
pub async fn archive_logs(
    directory: &LeasedPath<'_>,
    which: Logs,
    archive: &LeasedPath<'_>,
) -> Result<()> {
    let mut result = Ok(());
    for log in if_there(directory.read_dir().await)?.into_iter().flatten() {
        // A zone can put anything in its root, so only regular files are taken.
        if let Ok(log) = log
            && log.metadata().is_file()
            && (which == Logs::All || log.file_name().contains(".log."))
        {
            result = result.and(move_log(&log, archive).await);
        }
    }
    result
}

async fn move_log(log: &DirEntry<'_>, archive: &LeasedPath<'_>) -> Result<()> {
    // Every boot reuses the same names, so the copy has the time in its name.
    let time = log.metadata().modified().duration_since(UNIX_EPOCH);
    let millis = time.unwrap_or_default().as_millis();
    let copy = archive.join(format!("{}.{millis}", log.file_name()))?;

    archive.create_dir_all().await?;
    if let Err(error) = log.path().copy(&copy).await {
        // On a full dataset, a fragment would take the room that is left.
        _ = copy.remove_file().await;
        return Err(error);
    }
    copy.open().await?.sync_all().await?;
    archive.sync_dir().await?;
    log.path().remove_file().await
}
