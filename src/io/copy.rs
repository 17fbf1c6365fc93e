//! Copying a file: in one job on one disk, and between two in steps that each
//! touch one disk only, so that a hung disk cannot hold the other (invariant 8).

use std::io::{self, BufWriter, Read, Write};
use std::mem::{replace, take};

use super::content::{Opened, open_copy, open_to_read};
use super::file::{Naming, read_into};
use super::{Access, FileHandle, FileJob, Job, OpenFile, Permit};
use crate::mounts::stat::Stat;
use crate::names::{Fault, Result};

/// One is read while another is written.
const CHUNK: usize = 480 * 1024;
const BYTES_PER_FENCE_CHECK: u64 = 16 * 1024 * 1024;

pub(crate) fn on_one_disk(from: Access<'_>, to: &Permit) -> Result<u64, Fault> {
    let source = open_to_read(from)?;
    from.with(to, |to| {
        open_copy(to, &source.stat)?.rewrite(to, |file| {
            // std has the kernel copy where it can, and else uses this buffer.
            let size = source.stat.metadata.len().clamp(1, CHUNK as u64);
            let mut file = BufWriter::with_capacity(size as usize, file);
            let mut copied = 0;
            loop {
                let mut part = (&source.file).take(BYTES_PER_FENCE_CHECK);
                copied += io::copy(&mut part, &mut file)?;
                if part.limit() > 0 {
                    return Ok(file.flush().map(|()| copied)?);
                }
                from.proceed().and(to.proceed())?;
            }
        })
    })
}

/// The start of the source, which for a small file is all of it.
pub(crate) struct Head {
    bytes: Vec<u8>,
    stat: Stat,
    is_whole: bool,
}

/// Also gives the source, if there is more to read. That never travels to the
/// destination's threads, where a hung disk would keep it open.
pub(crate) fn read_head(
    from: Access<'_>,
) -> Result<(Head, Option<FileHandle>), Fault> {
    let Opened { file, stat, .. } = open_to_read(from)?;
    // One spare byte lets a read find the end.
    let size = stat.metadata.len().saturating_add(1).min(CHUNK as u64);
    let mut bytes = Vec::with_capacity(size as usize);
    let mut is_whole = false;
    while !is_whole && bytes.len() < bytes.capacity() {
        is_whole = read_into(&file, bytes.len() as u64, &mut bytes)? == 0;
    }
    let source = (!is_whole)
        .then(|| OpenFile::register(&from, file, &stat, Naming::Plain));
    Ok((Head { bytes, stat, is_whole }, source.transpose()?))
}

/// Gives the number of bytes, and the destination if there are more to come.
pub(crate) fn write_head(
    to: Access<'_>,
    head: &Head,
) -> Result<(u64, Option<FileHandle>), Fault> {
    let opened = open_copy(to, &head.stat)?;
    opened.rewrite(to, |mut file| Ok(file.write_all(&head.bytes)?))?;
    let Opened { file, stat, .. } = opened;
    let rest = (!head.is_whole)
        .then(|| OpenFile::register(&to, file, &stat, Naming::Plain));
    Ok((head.bytes.len() as u64, rest.transpose()?))
}

/// Copies what follows the first `copied` bytes, and gives the total.
pub(crate) async fn finish(
    from: FileHandle,
    to: FileHandle,
    mut copied: u64,
) -> Result<u64> {
    let mut chunk = read(&from, copied, Vec::with_capacity(CHUNK)).await?;
    let mut writing = Job::done(Ok(Vec::with_capacity(CHUNK)));
    while !chunk.is_empty() {
        let offset = copied;
        copied += chunk.len() as u64;
        let write = move |file: &OpenFile| {
            file.write_at(offset, &chunk).map(|()| take(&mut chunk))
        };
        // Queued before the last has ended, so the thread goes straight on.
        let spare = replace(&mut writing, to.start(FileJob::Change, write));
        chunk = read(&from, copied, spare.await?).await?;
    }
    writing.await?;
    let (from, to) = (from.close(), to.close());
    // Everything was read, so a fence on the source no longer matters.
    _ = from.await;
    to.await.map(|()| copied)
}

fn read(from: &FileHandle, offset: u64, mut bytes: Vec<u8>) -> Job<Vec<u8>> {
    bytes.clear();
    from.start(FileJob::Read, move |file| {
        file.call("read", |file| read_into(file, offset, &mut bytes))?;
        Ok(take(&mut bytes))
    })
}
