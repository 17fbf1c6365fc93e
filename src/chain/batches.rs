//! Writing a stream of buffers in batches, with no copying. The next batch is
//! received while the disk writes the last.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_core::Stream;

use crate::io::{Job, OpenFile, Runner, Use};
use crate::names::Result;

/// A batch is full at this many bytes or pieces.
const MAX_BYTES: usize = 256 * 1024;
const MAX_PIECES: usize = 1024;
/// With a second write queued, the disk's thread goes straight on to it.
const MAX_WRITES: usize = 2;

type Write = Box<dyn FnOnce(&OpenFile) -> Result<()> + Send>;

pub(super) struct Batches<'a, S, E> {
    stream: Pin<&'a mut S>,
    /// Where in the file the batch that is being received belongs.
    pub(super) offset: u64,
    pieces: Vec<Bytes>,
    len: usize,
    /// How the stream ended, once it has.
    pub(super) end: Option<Result<(), E>>,
    writes: VecDeque<Job<()>>,
}

impl<'a, S: Stream<Item = Result<Bytes, E>>, E> Batches<'a, S, E> {
    pub(super) fn new(stream: Pin<&'a mut S>, offset: u64) -> Self {
        let (pieces, writes) = Default::default();
        Self { stream, offset, pieces, len: 0, end: None, writes }
    }

    /// Adds whatever the stream has ready to the batch, until that is full.
    pub(super) fn receive(&mut self, cx: &mut Context<'_>) {
        while !self.is_complete()
            && let Poll::Ready(item) = self.stream.as_mut().poll_next(cx)
        {
            match item {
                Some(Ok(piece)) => {
                    self.len += piece.len();
                    self.pieces.push(piece);
                }
                Some(Err(error)) => self.end = Some(Err(error)),
                None => self.end = Some(Ok(())),
            }
        }
    }

    /// Starts a new batch, and gives the work that writes the last.
    pub(super) fn take(&mut self) -> Write {
        let (offset, pieces) = (self.offset, std::mem::take(&mut self.pieces));
        let len = std::mem::take(&mut self.len) as u64;
        self.offset = offset.saturating_add(len);
        Box::new(move |file| file.write(offset, &pieces))
    }

    /// Returns once the stream has ended and the write of its last batch has
    /// started, so that the caller can queue a close right behind it.
    pub(super) async fn start_writes(
        &mut self,
        file: &Arc<OpenFile>,
    ) -> Result<()> {
        poll_fn(|cx| {
            loop {
                let is_idle = self.poll_written(cx)?.is_ready();
                self.receive(cx);
                if self.pieces.is_empty() {
                    return match self.end {
                        Some(_) => Poll::Ready(Ok(())),
                        None => Poll::Pending,
                    };
                }
                // While the disk is busy, a batch is left to grow.
                let has_room = self.writes.len() < MAX_WRITES;
                if !(is_idle || has_room && self.is_complete()) {
                    return Poll::Pending;
                }
                let write = self.take();
                let job = file.start(Runner::Pool, Use::ChangesFile, write);
                self.writes.push_back(job);
            }
        })
        .await
    }

    /// Ready once every write that has started is done, or one has failed.
    pub(super) fn poll_written(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        while let Some(write) = self.writes.front_mut() {
            let written = std::task::ready!(Pin::new(write).poll(cx));
            self.writes.pop_front();
            written?;
        }
        Poll::Ready(Ok(()))
    }

    fn is_complete(&self) -> bool {
        self.end.is_some()
            || self.len >= MAX_BYTES
            || self.pieces.len() == MAX_PIECES
    }
}
