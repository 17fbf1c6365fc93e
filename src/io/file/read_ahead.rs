//! An async file's read buffer, which grows while the caller keeps going
//! forward.
//!
//! It holds only bytes. EOF and errors always come from a system call that the
//! caller's own read asked for (invariant 11).

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::ReadBuf;

use super::{Chunks, OpenFile};
use crate::io::Runner;
use crate::names::Result;

/// Reading this much costs little beside a hand-off to a disk's thread.
const MIN_CHUNK: usize = 64 * 1024;
/// One chunk is read while another is consumed, so a file takes twice this, or
/// twice the caller's buffer.
const MAX_CHUNK: usize = 384 * 1024;
const MAX_READ: usize = 4 * 1024 * 1024;
/// A reader is expected to want this many times what it has consumed so far.
const GROWTH: usize = 4;

/// The handle resets this whenever its position moves other than by reading.
#[derive(Default)]
pub(super) struct ReadAhead {
    chunk: Vec<u8>,
    consumed: usize,
    /// The read of what follows `chunk`.
    next: Chunks,
    /// Whether the caller asked for that read. If not, it is speculative.
    is_demanded: bool,
    /// The inode's version before `chunk` or `next` was read.
    version: u64,
    /// How much has been read without a break.
    run: usize,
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
        let version = file.inode.version();
        if version != self.version && !self.has_restarted {
            let has_restarted = self.is_demanded;
            *self = Self { version, has_restarted, ..Self::default() };
        }
        if self.consumed == self.chunk.len() {
            ready!(self.poll_fill(cx, file, offset, out.remaining()))?;
        }
        let rest = &self.chunk[self.consumed..];
        let len = rest.len().min(out.remaining());
        out.put_slice(&rest[..len]);
        self.consumed += len;
        self.run = self.run.saturating_add(len);
        Poll::Ready(Ok(len))
    }

    fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        file: &Arc<OpenFile>,
        offset: u64,
        wanted: usize,
    ) -> Poll<Result<()>> {
        (self.chunk, self.consumed) = (Vec::new(), 0);
        if !self.is_demanded {
            // A speculative read that found EOF or failed is ignored.
            self.chunk = ready!(self.next.poll_next(cx)).unwrap_or_default();
        }
        if self.chunk.is_empty() {
            if !self.is_demanded {
                (self.next, self.is_demanded) =
                    (Chunks::starting_at(offset), true);
                self.start_read(file, self.run, wanted);
            }
            let chunk = ready!(self.next.poll_next(cx));
            (self.is_demanded, self.has_restarted) = (false, false);
            self.chunk = chunk?;
        }
        // A chunk that did not fill its buffer has reached EOF.
        let len = self.chunk.len();
        if len > 0 && len == self.chunk.capacity() && self.run > 0 {
            self.start_read(file, self.run.saturating_add(len), wanted);
        }
        Poll::Ready(Ok(()))
    }

    fn start_read(&mut self, file: &Arc<OpenFile>, run: usize, wanted: usize) {
        let expected = run.saturating_mul(GROWTH).clamp(MIN_CHUNK, MAX_CHUNK);
        let size = expected.max(wanted.min(MAX_READ)) as u64;
        self.next.read_ahead((file, Runner::Pool), size, 1, u64::MAX);
    }
}
