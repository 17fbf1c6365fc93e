//! Moving rotated logs to another disk, each durably before it is removed.

use std::io;

use futures::future::try_join_all;
use tokio::fs::{self, File};
use tokio::task::spawn_blocking;

use super::write_logs;
use crate::harness::{Ratios, is_selected, row_with_reset};
use crate::sled::MountedSled;

const LOGS: usize = 2000;
const CLOSURES: usize = 8;

pub fn run(sled: &'static MountedSled, mean_len: usize) -> Ratios {
    let name = format!("job: archive {LOGS} logs of about {mean_len} B");
    is_selected(&name).then_some(())?;
    let fill = || {
        sled.archive.clear();
        write_logs(&sled.logs, LOGS, mean_len)
    };
    let total = fill();
    row_with_reset(
        &name,
        1,
        &|| _ = fill(),
        &[
            task!("leased", assert_eq!(leased(sled, CLOSURES).await?, total)),
            task!("today", assert_eq!(today(sled).await?, total)),
            task!("expert", assert_eq!(expert(sled).await?, total)),
            task!("leased, in one closure", {
                assert_eq!(leased(sled, 1).await?, total)
            }),
        ],
    )
}

/// A long run of small steps belongs in a closure. With several closures, one
/// copies while the others wait for their syncs.
async fn leased(
    sled: &'static MountedSled,
    closures: usize,
) -> io::Result<u64> {
    let disks = sled.consumer.leases();
    let logs = disks.path(&sled.logs.location)?.read_dir().await?;
    let logs = logs.map(|log| Ok(log?.path().location()));
    let logs = logs.collect::<io::Result<Vec<_>>>()?;
    let mut tasks = Vec::new();
    for share in logs.chunks(logs.len().div_ceil(closures)).map(Vec::from) {
        let source = sled.consumer.lease(sled.logs.location.disk())?;
        let archive = disks.path(&sled.archive.location)?;
        tasks.push(archive.spawn_blocking(move |archive| {
            let mut total = 0;
            for log in share {
                let log = source.disk().blocking().path(&log)?;
                let to = archive.join(log.file_name().unwrap())?;
                total += log.copy(&to)?;
                to.open()?.sync_all()?;
                archive.sync_dir()?;
                log.remove_file()?;
            }
            io::Result::Ok(total)
        }));
    }
    try_join_all(tasks).await?.into_iter().sum()
}

async fn today(sled: &MountedSled) -> io::Result<u64> {
    let mut total = 0;
    for log in sled.logs.real.read_dir_utf8()? {
        let log = log?;
        log.metadata()?;
        let mut to =
            File::create(sled.archive.real.join(log.file_name())).await?;
        total += tokio::io::copy(&mut File::open(log.path()).await?, &mut to)
            .await?;
        to.sync_all().await?;
        File::open(&sled.archive.real).await?.sync_all().await?;
        fs::remove_file(log.path()).await?;
    }
    Ok(total)
}

async fn expert(sled: &'static MountedSled) -> io::Result<u64> {
    use std::fs::{File, remove_file};
    spawn_blocking(|| {
        let (archive, mut total) = (File::open(&sled.archive.real)?, 0);
        for log in sled.logs.real.read_dir_utf8()? {
            let log = log?;
            log.metadata()?;
            let mut to = File::create(sled.archive.real.join(log.file_name()))?;
            total += io::copy(&mut File::open(log.path())?, &mut to)?;
            to.sync_all()?;
            archive.sync_all()?;
            remove_file(log.path())?;
        }
        Ok(total)
    })
    .await?
}
