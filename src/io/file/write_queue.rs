//! Bytes that an async file has accepted and not yet written (invariant 7).
//!
//! They gather in batches. Each batch is one job and one system call, and no
//! write is split between two.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{FileJob, OpenFile};
use crate::io::sched::Turn;
use crate::names::Result;
use crate::sync::Mutex;

const MAX_BATCH: usize = 256 * 1024;
/// A split append could be torn by another's. This much is kept whole, as it is
/// by tokio.
const MAX_APPEND: usize = 2 * 1024 * 1024;
/// Scattered writes make small batches, each of which costs a job.
const MAX_BATCHES: usize = 64;
/// How long a batch that nobody waits for is given to grow. A disk that keeps up
/// with its writer would otherwise be woken for each write.
const LINGER: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct WriteQueue(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: VecDeque<Batch>,
    /// With the batch that is being written.
    unwritten: usize,
    spare: Vec<u8>,
    /// The inode's version and the disk's count of changes, as of the last
    /// write. If either has moved, a job may have come after the last batch.
    last_seen: (u64, u64),
    waker: Option<Waker>,
}

struct Batch {
    offset: u64,
    bytes: Vec<u8>,
}

impl WriteQueue {
    pub(super) fn is_busy(&self) -> bool {
        self.0.lock().unwrap().unwritten > 0
    }

    /// Whether the next batch can grow, and no caller is waiting for it.
    fn is_filling(&self) -> bool {
        let state = self.0.lock().unwrap();
        let next = state.waiting.front();
        state.waker.is_none() && next.is_some_and(|b| b.bytes.len() < MAX_BATCH)
    }
}

impl OpenFile {
    /// Ready once each accepted byte is written, or has failed.
    pub(super) fn poll_written(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.queue.0.lock().unwrap();
        if state.unwritten == 0 {
            state.spare = Vec::new();
            return Poll::Ready(());
        }
        state.waker = Some(cx.waker().clone());
        drop(state);
        self.disk.turns.hurry();
        Poll::Pending
    }

    /// Takes the first of `len` bytes, and sees that they get written.
    pub(super) fn poll_accept(
        self: &Arc<Self>,
        cx: &Context<'_>,
        offset: u64,
        pieces: &[IoSlice<'_>],
        len: usize,
    ) -> Poll<Result<usize>> {
        let is_whole = self.appends || pieces.len() > 1;
        let len = len.min(if is_whole { MAX_APPEND } else { MAX_BATCH });
        let mut guard = self.queue.0.lock().unwrap();
        let state = &mut *guard;
        // Under the lock, so a fence either refuses the bytes or writes them.
        self.check("write")?;
        if state.unwritten + len > 2 * len.max(MAX_BATCH)
            || state.waiting.len() == MAX_BATCHES
        {
            state.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let path_changes = self.disk.turns.path_changes();
        let extends = state.last_seen == (self.inode.version(), path_changes)
            && state.waiting.back().is_some_and(|last| {
                let end = last.offset + last.bytes.len() as u64;
                (self.appends || end == offset)
                    && last.bytes.len() + len <= MAX_BATCH
            });
        if !extends {
            let bytes = std::mem::take(&mut state.spare);
            state.waiting.push_back(Batch { offset, bytes });
        }
        state.waiting.back_mut().expect("just made").push(pieces, len);
        state.unwritten += len;
        if !extends {
            drop(guard);
            let file = self.clone();
            let write = move |turn: &Turn<'_>| {
                turn.linger(LINGER, || file.queue.is_filling());
                file.write_next_batch();
            };
            self.disk.turns.submit(self.order(FileJob::Change), write);
            guard = self.queue.0.lock().unwrap();
        }
        // Only now, so that a reader who sees this version waits for the job.
        guard.last_seen = (self.inode.note_accepted(), path_changes);
        Poll::Ready(Ok(len))
    }

    /// Says whether there was one.
    pub(super) fn write_next_batch(&self) -> bool {
        let next = self.queue.0.lock().unwrap().waiting.pop_front();
        let Some(Batch { offset, mut bytes }) = next else { return false };
        self.write_accepted(offset, &bytes);
        let mut state = self.queue.0.lock().unwrap();
        state.unwritten -= bytes.len();
        bytes.clear();
        state.spare = bytes;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        true
    }
}

impl Batch {
    fn push(&mut self, pieces: &[IoSlice<'_>], len: usize) {
        let end = self.bytes.len() + len;
        if end > self.bytes.capacity() {
            let capacity = end.next_power_of_two().min(end.max(MAX_BATCH));
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        for piece in pieces {
            let room = end - self.bytes.len();
            self.bytes.extend_from_slice(&piece[..piece.len().min(room)]);
        }
    }
}
