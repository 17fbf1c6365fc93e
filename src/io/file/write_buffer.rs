//! Bytes that an async file has accepted and not yet written (invariant 7).
//!
//! As in tokio, a write is accepted only once the one before it is done, and is
//! then sent to the disk at once. So a sudden exit loses one write at most, and
//! a failure is reported by the next call. A staged or temporary file, which
//! nobody else can see, first gathers its writes as a `BufWriter` would.

use std::io::IoSlice;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{OpenFile, Role};
use crate::io::Job;
use crate::names::Result;

/// The most that one write accepts, as in tokio. It reaches the kernel in one
/// call, so that an append is not torn by another's.
const MAX_WRITE: usize = 2 * 1024 * 1024;
/// One buffer of this size is filled while another is written.
const MAX_GATHERED: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct WriteBuffer {
    /// Bytes that have not been sent to the disk, and their offset in the file.
    gathered: Vec<u8>,
    offset: u64,
    /// The last write that was sent.
    writing: Option<Job<()>>,
}

impl WriteBuffer {
    /// Accepts the first of the `len` bytes in `pieces`, and gives their number.
    pub(super) fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
        file: &Arc<OpenFile>,
        offset: u64,
        pieces: &[IoSlice<'_>],
        len: usize,
    ) -> Poll<Result<usize>> {
        let gathers = file.role == Role::Private;
        let len = len.min(if gathers { MAX_GATHERED } else { MAX_WRITE });
        let held = self.gathered.len();
        let is_next = held > 0 && self.offset + held as u64 == offset;
        if !is_next || held + len > MAX_GATHERED {
            ready!(self.poll_written(cx));
            self.send_gathered(file)?;
            file.check("write")?;
            // A file that has filled one buffer is likely to fill the next.
            (self.gathered, self.offset) =
                (Vec::with_capacity(held.max(len)), offset);
        }
        let end = self.gathered.len() + len;
        for piece in pieces {
            let room = end - self.gathered.len();
            self.gathered.extend_from_slice(&piece[..piece.len().min(room)]);
        }
        if !gathers {
            self.send_gathered(file)?;
        }
        Poll::Ready(Ok(len))
    }

    /// Starts to write whatever has gathered, so that the file's next job sees
    /// it. This fails only if the file has failed or been fenced.
    pub(super) fn send_gathered(&mut self, file: &Arc<OpenFile>) -> Result<()> {
        if !self.gathered.is_empty() {
            let bytes = take(&mut self.gathered);
            self.writing = Some(file.start_write(self.offset, bytes)?);
        }
        Ok(())
    }

    /// Ready once every write that was sent has ended.
    pub(super) fn poll_written(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(write) = &mut self.writing {
            _ = ready!(Pin::new(write).poll(cx));
            self.writing = None;
        }
        Poll::Ready(())
    }
}
