//! An unaudited export also outlasts its caller, so its closure cannot borrow.

use std::io;

use disk_lease::{PoolName, Release};
use slog::Logger;

async fn zpool_export(_log: &Logger, _pool: PoolName) -> io::Result<()> {
    Ok(())
}

async fn tear_down(release: Release, log: &Logger) -> io::Result<()> {
    let log = log.clone();
    let export = async move |pool| zpool_export(&log, pool).await;
    release.export_unaudited(export).await?
}

fn main() {}
