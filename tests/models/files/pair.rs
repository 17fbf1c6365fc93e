//! One of our open files, beside std's on the control file.

use std::fs::File;
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Result, ensure};
use disk_lease::{Blocking, OwnedFile, Writable};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::steps::{Ending, FileStep, Name};
use super::{agree, poll_once};

pub enum Handle {
    Async(OwnedFile<Writable>),
    Blocking(OwnedFile<Writable, Blocking>),
}

/// Makes one call on a handle of either mode.
macro_rules! call {
    ($handle:expr, $($call:tt)+) => {
        match $handle {
            Handle::Async(file) => file.$($call)+.await,
            Handle::Blocking(file) => file.$($call)+,
        }
    };
}

pub struct Pair {
    pub opened_as: Name,
    ours: Handle,
    /// Our file, as another program has it open.
    on_disk: File,
    theirs: File,
    /// The earlier contents of the file that our buffer may still show. `None`
    /// when nothing can have been read ahead.
    buffered: Option<Vec<Vec<u8>>>,
    /// A read was cancelled. As in tokio, the next is that read again.
    is_reading: bool,
}

impl Pair {
    pub fn new(
        opened_as: Name,
        ours: Handle,
        on_disk: File,
        theirs: File,
    ) -> Self {
        Self {
            opened_as,
            ours,
            on_disk,
            theirs,
            buffered: None,
            is_reading: false,
        }
    }

    pub fn inode(&self) -> u64 {
        self.theirs.metadata().unwrap().ino()
    }

    /// Call before a change that a `BufReader` would miss too.
    pub fn allow_stale_bytes(&mut self) {
        let content = self.buffered.is_some().then(|| content(&self.theirs));
        self.buffered.iter_mut().zip(content).for_each(|(all, c)| all.push(c));
    }

    /// Call after a change that the next read must see.
    pub fn require_fresh_bytes(&mut self) {
        self.buffered = None;
    }

    pub fn switch_mode(self) -> Self {
        let ours = match self.ours {
            Handle::Async(file) => Handle::Blocking(file.into_blocking()),
            Handle::Blocking(file) => Handle::Async(file.into_async()),
        };
        Self::new(self.opened_as, ours, self.on_disk, self.theirs)
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        call!(&mut self.ours, flush())
    }

    pub async fn end(self, how: Ending) -> Result<()> {
        match (how, self.ours) {
            (Ending::Drop, _) => {}
            (Ending::CancelClose, Handle::Async(file)) => {
                poll_once(file.close()).transpose()?;
            }
            (_, ours) => call!(ours, close())?,
        }
        Ok(())
    }

    /// Says whether the step changed the file.
    pub async fn step(&mut self, step: FileStep, noise: &[u8]) -> Result<bool> {
        match (step, &mut self.ours) {
            (FileStep::Read { len, times }, _) => {
                for _ in 0..times {
                    self.read(len).await?;
                }
            }
            (FileStep::Write { len, times }, ours) => {
                for start in 0..times {
                    let bytes = &noise[start..][..len];
                    call!(ours, write_all(bytes))?;
                    // The first write of a run may still be behind other work.
                    if start > 0 && start == times - 1 {
                        let left = content(&self.on_disk);
                        let before = content(&self.theirs);
                        self.theirs.write_all(bytes)?;
                        check_exit(&left, &before, &content(&self.theirs))?;
                        break;
                    }
                    self.theirs.write_all(bytes)?;
                }
                return Ok(true);
            }
            (FileStep::Seek(to), ours) => {
                if agree(call!(ours, seek(to)), self.theirs.seek(to))? {
                    (self.buffered, self.is_reading) = (None, false);
                }
            }
            (FileStep::Flush, _) => self.flush().await?,
            (FileStep::Metadata, ours) => {
                let len = call!(ours, metadata()).map(|found| found.len());
                agree(len, self.theirs.metadata().map(|found| found.len()))?;
            }
            (FileStep::SetLen(len), ours) => {
                let len = len as u64;
                return agree(
                    call!(ours, set_len(len)),
                    self.theirs.set_len(len),
                );
            }
            (FileStep::WriteVectored(first, second), ours) => {
                let slices =
                    [&noise[..first], &noise[1..][..second]].map(IoSlice::new);
                let count = call!(ours, write_vectored(&slices));
                return agree(count, self.theirs.write_vectored(&slices));
            }
            (FileStep::CancelRead(_), _) if self.is_reading => {}
            (FileStep::CancelRead(len), Handle::Async(file)) => {
                let mut bytes = vec![0; len];
                self.buffered.get_or_insert_default();
                match poll_once(file.read(&mut bytes)) {
                    Some(count) => self.check_read(&bytes[..count?])?,
                    None => self.is_reading = true,
                }
            }
            (FileStep::CancelWrite(len), Handle::Async(file)) => {
                if let Some(count) = poll_once(file.write(&noise[..len])) {
                    self.theirs.write_all(&noise[..count?])?;
                    return Ok(true);
                }
            }
            (FileStep::CancelFlush, Handle::Async(file)) => {
                poll_once(file.flush()).transpose()?;
            }
            // A blocking call cannot be cancelled.
            (_, Handle::Blocking(_)) => {}
        }
        Ok(false)
    }

    /// Reads `len` bytes, or to the end.
    async fn read(&mut self, len: usize) -> Result<()> {
        let mut bytes = vec![0; len];
        let mut rest = &mut bytes[..];
        while !rest.is_empty() {
            if let Handle::Async(_) = self.ours {
                self.buffered.get_or_insert_default();
            }
            let count = call!(&mut self.ours, read(rest))?;
            self.check_read(&rest[..count])?;
            if count == 0 {
                break;
            }
            rest = &mut rest[count..];
        }
        Ok(())
    }

    /// Checks what one read gave, and moves std's file past it.
    fn check_read(&mut self, got: &[u8]) -> Result<()> {
        let start = self.theirs.stream_position()?;
        let began_before_a_change = std::mem::take(&mut self.is_reading)
            && self.buffered.as_ref().is_some_and(|old| !old.is_empty());
        if got.is_empty() {
            let len = self.theirs.metadata()?.len();
            ensure!(
                start >= len || began_before_a_change,
                "the end came at {start} of {len} bytes"
            );
            self.require_fresh_bytes();
            return Ok(());
        }
        let mut fresh = Vec::new();
        (&self.theirs).take(got.len() as u64).read_to_end(&mut fresh)?;
        if got != fresh {
            let stale = || self.buffered.iter().flatten();
            for (n, byte) in got.iter().enumerate() {
                let at = start as usize + n;
                ensure!(
                    fresh.get(n) == Some(byte)
                        || stale().any(|old| old.get(at) == Some(byte)),
                    "the byte read at {at} is wrong"
                );
            }
            self.theirs.seek(SeekFrom::Start(start + got.len() as u64))?;
        }
        Ok(())
    }
}

/// Checks that a sudden exit, which `left` these bytes, loses nothing but the
/// last write. That write turned `before` into `after`, and may be under way.
fn check_exit(left: &[u8], before: &[u8], after: &[u8]) -> Result<()> {
    let is_between = || {
        let mut bytes = left.iter().enumerate();
        (before.len()..=after.len()).contains(&left.len())
            && bytes.all(|(n, byte)| {
                *byte == after[n] || byte == before.get(n).unwrap_or(&0)
            })
    };
    ensure!(
        left == before || left == after || is_between(),
        "a sudden exit would lose more than the last write"
    );
    Ok(())
}

fn content(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}
