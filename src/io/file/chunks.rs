//! Reading a file in consecutive chunks, ahead of whoever consumes them. Async
//! files, streams and copies between disks all read this way.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{FileJob, OpenFile, read_chunk};
use crate::io::{Job, Runner};
use crate::names::Result;

/// The size of each chunk of a stream or a copy.
pub(crate) const CHUNK: u64 = 192 * 1024;

#[derive(Default)]
pub(crate) struct Chunks {
    /// The offset of the next byte that `poll_next` will give.
    offset: u64,
    /// The reads that have started, each with the length that it asked for.
    /// The error is inside the job's value, so that a read ahead which nobody
    /// wants is not logged as a failure.
    reads: VecDeque<(u64, Job<Result<Vec<u8>>>)>,
}

impl Chunks {
    pub(crate) fn starting_at(offset: u64) -> Self {
        Self { offset, reads: VecDeque::new() }
    }

    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Starts reads of `size` bytes, none of them past `end`, until `depth` are
    /// under way.
    pub(crate) fn read_ahead(
        &mut self,
        (file, runner): (&Arc<OpenFile>, Runner),
        size: u64,
        depth: usize,
        end: u64,
    ) {
        let requested: u64 = self.reads.iter().map(|(len, _)| len).sum();
        let mut offset = self.offset + requested;
        while self.reads.len() < depth && offset < end {
            let len = size.min(end - offset);
            let read = move |file: &OpenFile| {
                Ok(file.call("read", |file| read_chunk(file, offset, len)))
            };
            self.reads
                .push_back((len, file.start(runner, FileJob::Read, read)));
            offset += len;
        }
    }

    /// The result of the oldest read, which is empty at EOF or if no read has
    /// started.
    pub(crate) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Vec<u8>>> {
        let Some((len, read)) = self.reads.front_mut() else {
            return Poll::Ready(Ok(Vec::new()));
        };
        let chunk = ready!(Pin::new(read).poll(cx)).flatten();
        let got = chunk.as_ref().map_or(0, |bytes| bytes.len() as u64);
        self.offset += got;
        // After a short read, the later ones are at the wrong offsets.
        match got == *len {
            true => drop(self.reads.pop_front()),
            false => self.reads.clear(),
        }
        Poll::Ready(chunk)
    }
}
