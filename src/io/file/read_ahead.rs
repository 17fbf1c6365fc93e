//! An async file's read buffer, which grows while the caller keeps going
//! forward.
//!
//! It holds only bytes. The end of the file, and any error, always come from a
//! system call that the current read asked for (invariant 11).

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use tokio::io::ReadBuf;

use super::{FileJob, OpenFile, read_into};
use crate::io::sched::Turn;
use crate::io::{Job, Runner};
use crate::names::Result;

/// Costs little beside a hand-off to a disk's thread.
const MIN_CHUNK: usize = 64 * 1024;
/// One chunk is read while another is consumed, so a file takes twice this, or
/// twice the caller's buffer.
const MAX_CHUNK: usize = 384 * 1024;
const MAX_READ: usize = 4 * 1024 * 1024;
/// How much more than it has just consumed a reader is expected to want.
const GROWTH: usize = 4;
/// A poll does not say whether it is a new read. One that comes this long after
/// its answer may be, with the read that asked cancelled.
const PROMPT_POLL: Duration = Duration::from_micros(100);

/// The handle resets this whenever its position moves other than by reading.
#[derive(Default)]
pub(super) struct ReadAhead {
    chunk: Vec<u8>,
    consumed: usize,
    /// What follows the chunk.
    next: Option<Fetch>,
    /// The inode's version before either was asked for.
    version: u64,
    /// How much has been read without a break.
    run: usize,
    /// This read has started again for a write. A busy writer may not starve
    /// it.
    has_restarted: bool,
    /// It has looked again for the end. Nor may a slow runtime.
    has_rechecked_end: bool,
}

struct Fetch {
    /// With when it was read. The inner result, so that it is not logged if nobody wants it.
    job: Job<(Result<Vec<u8>>, Instant)>,
    /// Absent if it is speculative.
    asked_by: Option<Waker>,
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
            let has_restarted =
                self.next.as_ref().is_some_and(|next| next.asked_by.is_some());
            *self = Self { version, has_restarted, ..Self::default() };
        }
        if self.consumed == self.chunk.len() {
            let filled =
                ready!(self.poll_fill(cx, file, offset, out.remaining()));
            (self.has_restarted, self.has_rechecked_end) = (false, false);
            filled?;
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
        let bytes = loop {
            if self.next.is_none() {
                self.consumed = 0;
                let spare = std::mem::take(&mut self.chunk);
                self.fetch(
                    file,
                    offset,
                    chunk_size(self.run, wanted),
                    spare,
                    Some(cx.waker().clone()),
                );
            }
            let Fetch { job, asked_by } =
                self.next.as_mut().expect("just started");
            let (fetched, when) = ready!(Pin::new(job).poll(cx))?;
            let asked_by = asked_by.take();
            self.next = None;
            match (fetched, asked_by) {
                (Ok(bytes), _) if !bytes.is_empty() => break bytes,
                (_, None) => {}
                (Ok(_), Some(asker))
                    if !self.has_rechecked_end
                        && (!asker.will_wake(cx.waker())
                            || when.elapsed() > PROMPT_POLL) =>
                {
                    self.has_rechecked_end = true;
                }
                (end, _) => return Poll::Ready(end.map(drop)),
            }
        };
        let (len, is_full) = (bytes.len(), bytes.len() == bytes.capacity());
        let spare = std::mem::replace(&mut self.chunk, bytes);
        self.consumed = 0;
        if is_full && self.run > 0 {
            let size = chunk_size(self.run.saturating_add(len), wanted);
            self.fetch(file, offset + len as u64, size, spare, None);
        }
        Poll::Ready(Ok(()))
    }

    fn fetch(
        &mut self,
        file: &Arc<OpenFile>,
        offset: u64,
        size: usize,
        spare: Vec<u8>,
        asked_by: Option<Waker>,
    ) {
        let mut spare = (spare.capacity() == size).then_some(spare);
        let source = file.clone();
        let read = move |_: &Turn<'_>| {
            // Allocated late, so that a job waiting on a slow disk is small.
            let mut bytes =
                spare.take().unwrap_or_else(|| Vec::with_capacity(size));
            bytes.clear();
            let read =
                source.call("read", |f| read_into(f, offset, &mut bytes));
            Ok((read.map(|_| bytes), Instant::now()))
        };
        let order = file.order(FileJob::Read);
        let job = Job::start(&file.disk, Runner::Pool, order, read);
        self.next = Some(Fetch { job, asked_by });
    }
}

fn chunk_size(run: usize, wanted: usize) -> usize {
    let expected = run.saturating_mul(GROWTH).clamp(MIN_CHUNK, MAX_CHUNK);
    expected.max(wanted.min(MAX_READ))
}
