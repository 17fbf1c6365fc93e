//! Reading in pieces that grow while the caller keeps going forward.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::ReadBuf;

use super::open_file::OpenFile;
use super::{Job, Order, Runner};
use crate::names::Result;

/// One chunk is read while another is consumed, so a file takes twice this.
pub(super) const MAX_CHUNK: usize = 384 * 1024;
/// Costs little beside a hand-off to a disk's thread.
const MIN_HANDED_OFF_CHUNK: usize = 16 * 1024;
/// From this size, a blocking read gains less from a buffer than the copy
/// costs.
const UNBUFFERED_READ: usize = 16 * 1024;
/// How much more than it has just consumed a reader is expected to want.
const GROWTH: usize = 4;
/// Another process may append, so an end that was read ahead soon goes stale.
const END_IS_FRESH_FOR: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct ReadAhead {
    current: Chunk,
    next: Option<Fetch>,
    /// Where the last read ended, and how many bytes led up to it unbroken.
    run_end: u64,
    run_len: usize,
}

#[derive(Default)]
pub(super) struct Chunk {
    offset: u64,
    pub(super) bytes: Vec<u8>,
    version: u64,
    /// When the file was seen to end with this chunk.
    pub(super) end_seen: Option<Instant>,
}

struct Fetch {
    offset: u64,
    version: u64,
    reason: Reason,
    job: Job<Chunk>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    Ahead,
    Asked,
    /// Overtaken by a write once already. A busy writer must not starve a read.
    AskedAgain,
}

impl ReadAhead {
    /// Reads at `offset` into `out`, which has room, giving the length read.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        file: &Arc<OpenFile>,
        runner: Runner,
        offset: u64,
        out: &mut ReadBuf<'_>,
    ) -> Poll<Result<usize>> {
        if offset != self.run_end {
            (self.run_end, self.run_len) = (offset, 0);
        }
        let len = ready!(self.poll_next(cx, file, runner, out))?;
        self.run_end += len as u64;
        self.run_len = self.run_len.saturating_add(len);
        if len == 0 {
            (self.current, self.next) = Default::default();
        }
        Poll::Ready(Ok(len))
    }

    /// Forgets a job that only an async caller could wait for.
    pub(super) fn abandon_fetch(&mut self) {
        self.next = None;
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        file: &Arc<OpenFile>,
        runner: Runner,
        out: &mut ReadBuf<'_>,
    ) -> Poll<Result<usize>> {
        let (offset, wanted) = (self.run_end, out.remaining());
        loop {
            let version = file.queue.version();
            if self.current.version == version
                && let Some(len) = self.current.serve(offset, out)
            {
                return Poll::Ready(Ok(len));
            }

            let pending = self.next.take().filter(|next| next.offset == offset);
            let mut fetch = match pending {
                Some(next)
                    if next.version == version
                        || next.reason == Reason::AskedAgain =>
                {
                    next
                }
                _ if runner == Runner::Caller
                    && (wanted >= UNBUFFERED_READ
                        || self.run_len < wanted * GROWTH) =>
                {
                    let len =
                        file.read_at(offset, out.initialize_unfilled())?;
                    out.advance(len);
                    return Poll::Ready(Ok(len));
                }
                stale => {
                    let reason = match stale.map(|next| next.reason) {
                        Some(Reason::Asked) => Reason::AskedAgain,
                        _ => Reason::Asked,
                    };
                    let spare = std::mem::take(&mut self.current).bytes;
                    let size = chunk_size(
                        runner,
                        self.run_len,
                        wanted.max(file.first_read(offset)),
                    );
                    Fetch::start(file, runner, reason, offset, size, spare)
                }
            };
            let Poll::Ready(chunk) = Pin::new(&mut fetch.job).poll(cx) else {
                self.next = Some(fetch);
                return Poll::Pending;
            };
            let spare = std::mem::replace(&mut self.current, chunk?).bytes;

            let len = self.current.bytes.len();
            if len == 0 && fetch.reason != Reason::Ahead {
                return Poll::Ready(Ok(0));
            } else if runner == Runner::Caller {
                // Asking the kernel again is cheap here, and never stale.
                self.current.end_seen = None;
            } else if self.current.end_seen.is_none() && self.run_len > 0 {
                let size = chunk_size(runner, self.run_len + len, wanted);
                let after = offset + len as u64;
                self.next = Some(Fetch::start(
                    file,
                    runner,
                    Reason::Ahead,
                    after,
                    size,
                    spare,
                ));
            }
            if let Some(len) = self.current.serve(offset, out) {
                return Poll::Ready(Ok(len));
            }
        }
    }
}

fn chunk_size(runner: Runner, run_len: usize, wanted: usize) -> usize {
    let least = if runner == Runner::Pool { MIN_HANDED_OFF_CHUNK } else { 1 };
    run_len.saturating_mul(GROWTH).max(wanted).clamp(least, MAX_CHUNK)
}

impl Fetch {
    fn start(
        file: &Arc<OpenFile>,
        runner: Runner,
        reason: Reason,
        offset: u64,
        size: usize,
        spare: Vec<u8>,
    ) -> Self {
        let version = file.queue.version();
        let job = Chunk::read(file, runner, offset, size, spare);
        Self { offset, version, reason, job }
    }
}

impl Chunk {
    pub(super) fn read(
        file: &Arc<OpenFile>,
        runner: Runner,
        offset: u64,
        size: usize,
        spare: Vec<u8>,
    ) -> Job<Self> {
        let spare = (spare.capacity() == size).then_some(spare);
        let source = file.clone();
        Job::start(
            &file.disk,
            runner,
            Order::default().using(file),
            move || {
                // Allocated late, so that a job waiting on a slow disk is
                // small.
                let mut bytes =
                    spare.unwrap_or_else(|| Vec::with_capacity(size));
                let version = source.queue.version();
                let end_seen =
                    source.fill(offset, &mut bytes)?.then(Instant::now);
                Ok(Self { offset, bytes, version, end_seen })
            },
        )
    }

    /// Answers a read at `offset`, if this chunk can.
    fn serve(&self, offset: u64, out: &mut ReadBuf<'_>) -> Option<usize> {
        let start = usize::try_from(offset.checked_sub(self.offset)?).ok()?;
        let rest = self.bytes.get(start..)?;
        if rest.is_empty() {
            return (self.end_seen?.elapsed() < END_IS_FRESH_FOR).then_some(0);
        }
        let len = rest.len().min(out.remaining());
        out.put_slice(&rest[..len]);
        Some(len)
    }
}
