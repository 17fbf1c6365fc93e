//! A range of a file, read ahead in buffers that the caller then owns.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{FileHandle, FileJob, OpenFile, read_into};
use crate::io::Job;
use crate::names::{Error, Result};

const CHUNK: u64 = 192 * 1024;
/// Enough that the disk's thread has work while the caller is being woken.
const CHUNKS_AHEAD: usize = 4;

pub(crate) struct Chunks {
    /// What has not been asked for yet.
    rest: Range<u64>,
    /// The inner result, so that it is not logged if nobody wants it.
    reads: VecDeque<Job<Result<Vec<u8>>>>,
}

impl Chunks {
    pub(crate) fn new(range: Range<u64>) -> Self {
        Self { rest: range, reads: VecDeque::new() }
    }

    /// Nothing follows an error.
    pub(crate) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        file: &FileHandle,
    ) -> Poll<Option<Result<Vec<u8>>>> {
        self.read_ahead(file);
        let Some(read) = self.reads.front_mut() else {
            return Poll::Ready(None);
        };
        let chunk = ready!(Pin::new(read).poll(cx)).flatten();
        let chunk = file.file.check("read").and(chunk).map_err(Error::heard);
        self.reads.pop_front();
        match chunk {
            Ok(_) => self.read_ahead(file),
            Err(_) => *self = Self::new(0..0),
        }
        Poll::Ready(Some(chunk))
    }

    fn read_ahead(&mut self, file: &FileHandle) {
        while self.reads.len() < CHUNKS_AHEAD && !self.rest.is_empty() {
            let offset = self.rest.start;
            let len = CHUNK.min(self.rest.end - offset);
            self.rest.start += len;
            let read = move |file: &OpenFile| {
                Ok(file.call("read", |f| read_exactly(f, offset, len as usize)))
            };
            self.reads.push_back(file.start(FileJob::Read, read));
        }
    }
}

fn read_exactly(file: &File, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len);
    while bytes.len() < len {
        let at = offset + bytes.len() as u64;
        if read_into(file, at, &mut bytes)? == 0 {
            let message = format!("it has no byte at offset {at}");
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
        }
    }
    bytes.truncate(len);
    Ok(bytes)
}
