//! An async file's read buffer. It is like a `BufReader`'s, except that it grows
//! while the caller keeps going forward, and that a write through this library
//! empties it.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, ready};

use tokio::io::ReadBuf;

use super::OpenFile;
use crate::io::Job;
use crate::names::Result;

/// Reading this much costs little beside a hand-off to a disk's thread.
const MIN_CHUNK: usize = 64 * 1024;
const MAX_CHUNK: usize = 512 * 1024;
/// A caller with a larger buffer than `MAX_CHUNK` gets up to this much at once.
const MAX_READ: usize = 4 * 1024 * 1024;
/// Each chunk is this many times as large as the last.
const GROWTH: usize = 4;

/// The handle resets this whenever its position moves other than by reading.
#[derive(Default)]
pub(super) struct ReadAhead {
    chunk: Vec<u8>,
    consumed: usize,
    /// The read that the caller is waiting for, or has cancelled.
    reading: Option<Job<Result<Vec<u8>>>>,
    /// The file's version before `chunk` or `reading` was started.
    version: u64,
    /// The caller's read has been started again once, because of a write. The
    /// limit prevents a busy writer from starving it.
    has_restarted: bool,
}

impl ReadAhead {
    /// Reads at `offset` into `out`, which has room, giving the length read.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        file: &Arc<OpenFile>,
        offset: u64,
        out: &mut ReadBuf<'_>,
    ) -> Poll<Result<usize>> {
        let version = file.inode.version.load(SeqCst);
        if version != self.version && !self.has_restarted {
            let has_restarted = self.reading.is_some();
            *self = Self { version, has_restarted, ..Self::default() };
        }
        if self.consumed == self.chunk.len() {
            let reading = self.reading.get_or_insert_with(|| {
                let last = std::mem::take(&mut self.chunk).len();
                let size = (last * GROWTH).clamp(MIN_CHUNK, MAX_CHUNK);
                file.start_read(
                    offset,
                    size.max(out.remaining().min(MAX_READ)) as u64,
                )
            });
            self.consumed = 0;
            let chunk = ready!(Pin::new(reading).poll(cx)).flatten();
            (self.reading, self.has_restarted) = (None, false);
            self.chunk = chunk?;
        }
        let rest = &self.chunk[self.consumed..];
        let len = rest.len().min(out.remaining());
        out.put_slice(&rest[..len]);
        self.consumed += len;
        Poll::Ready(Ok(len))
    }
}
