//! Copying, in steps that each touch one disk only (invariant 8).

use std::io::Write;
use std::sync::Arc;

use rustix::fs::{self, OFlags};

use super::open_file::{OpenFile, fill};
use super::path_ops::{open_regular, truncate};
use super::read_ahead::{Chunk, MAX_CHUNK};
use super::stat::Stat;
use super::{Access, Disk, FileHandle, Job, Order, Runner};
use crate::names::{ErrorKind, Fault, Result};

/// The start of the source, which for a small file is all of it.
pub(crate) struct Head {
    bytes: Vec<u8>,
    stat: Stat,
    is_whole: bool,
}

/// The source, if there is more to read. It never travels to the destination's
/// threads, where a hung disk would keep it open.
pub(crate) type Source = Option<FileHandle>;

/// How far a copy has come, and its destination if there is more to write.
pub(crate) struct Rest {
    copied: u64,
    to: Option<FileHandle>,
}

/// Both halves of the start in one hand-off, for a copy that stays on `disk`.
pub(crate) fn start_on(
    disk: &Disk,
    runner: Runner,
    from: Access,
    to: Access,
) -> Job<(Rest, Source)> {
    let order = Order::copies(from.location.clone(), to.location.clone());
    Job::start(disk, runner, order, move || {
        let (head, source) = from.finish(false, read_head)?;
        Ok((to.finish(true, |to| write_head(to, head))?, source))
    })
}

pub(crate) fn read_head(from: &Access) -> Result<(Head, Source), Fault> {
    let (file, stat) = open_regular(from, OFlags::RDONLY)?;
    from.disk.write_queues.settle(stat.id);
    let size = stat.metadata.len().saturating_add(1).min(MAX_CHUNK as u64);
    let mut bytes = Vec::with_capacity(size as usize);
    let is_whole = fill(&file, 0, &mut bytes)?;
    let source =
        (!is_whole).then(|| OpenFile::count(from, file, &stat, false, None));
    Ok((Head { bytes, stat, is_whole }, source.transpose()?))
}

pub(crate) fn write_head(to: &Access, head: Head) -> Result<Rest, Fault> {
    let (dir, name) = to.parent()?;
    let permissions = head.stat.permissions();
    let flags = OFlags::WRONLY | OFlags::CREATE;
    let (mut file, stat) = dir.open_file(name, flags, permissions)?;
    if stat.id == head.stat.id {
        return Err(ErrorKind::SameFile.into());
    }
    if stat.permissions() != permissions {
        fs::fchmod(&file, permissions)?;
    }
    truncate(to, &file, &stat)?;
    let written = file.write_all(&head.bytes);
    to.disk.write_queues.note_change(stat.id);
    written?;
    let to =
        (!head.is_whole).then(|| OpenFile::count(to, file, &stat, false, None));
    Ok(Rest { copied: head.bytes.len() as u64, to: to.transpose()? })
}

impl Rest {
    /// Reads each chunk while the one before it is written.
    pub(crate) async fn finish(
        self,
        from: Source,
        runner: Runner,
    ) -> Result<u64> {
        let mut copied = self.copied;
        let Some((from, to)) = from.zip(self.to) else { return Ok(copied) };
        let (from, to) = (from.run_by(runner), to.run_by(runner));
        let read =
            |at, spare| Chunk::read(&from.file, runner, at, MAX_CHUNK, spare);

        let mut chunk = read(copied, Vec::new()).await?;
        let mut spare = Vec::new();
        loop {
            let (offset, is_last) = (copied, chunk.end_seen.is_some());
            copied += chunk.bytes.len() as u64;
            let next = (!is_last).then(|| read(copied, spare));
            spare = write(&to.file, runner, offset, chunk.bytes).await?;
            match next {
                Some(next) => chunk = next.await?,
                None => break,
            }
        }
        // Everything was read, so a fence on the source no longer matters.
        _ = from.close().await;
        to.close().await.map(|()| copied)
    }
}

fn write(
    file: &Arc<OpenFile>,
    runner: Runner,
    offset: u64,
    bytes: Vec<u8>,
) -> Job<Vec<u8>> {
    let (to, order) =
        (file.clone(), Order::changes(file.location.clone()).using(file));
    Job::start(&file.disk, runner, order, move || {
        to.write_at(offset, &bytes).map(|()| bytes)
    })
}
