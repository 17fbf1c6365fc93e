//! A range of a file as a response body.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use futures_core::Stream;

use super::{Async, FileAccess, Lease, LeasedPath, Mode, Op, OwnedFile};
use crate::io::content::{RangeStart, start_range};
use crate::io::{Access, CHUNK, FileHandle, Job, Order, Runner, Use};
use crate::names::{Error, Fault, Location, Metadata, ReleaseRequest, Result};

/// Enough that the disk's thread has work while the caller is being woken.
const CHUNKS_AHEAD: usize = 4;

/// A range of a file, as a stream of buffers that need no copying.
///
/// It comes from [`LeasedPath::read_range`] or [`OwnedFile::into_stream`], and
/// reads up to 768 KiB ahead. It has a lease of its own, so it holds the disk
/// until it is dropped or fenced.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// use futures::TryStreamExt;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("bundle.zip")?;
/// path.write("a bundle").await?;
/// let (metadata, body) = path.read_range(|len| 2..len).await?;
/// assert_eq!((metadata.len(), body.range()), (8, 2..8));
/// assert_eq!(body.try_collect::<Vec<_>>().await?.concat(), b"bundle");
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// It gives the whole range or ends in an error: one of the file's, or
/// [`UnexpectedEof`](std::io::ErrorKind::UnexpectedEof) if the file is too
/// short.
#[must_use = "a stream does nothing until it is polled"]
pub struct FileStream {
    /// The offsets of the bytes that the stream has yet to give.
    range: Range<u64>,
    /// The first of those bytes, if they were read as the file was opened.
    first_chunk: Vec<u8>,
    /// The reads that have started, each with the offset at which it should end.
    reads: VecDeque<(u64, Job<Result<Vec<u8>>>)>,
    /// Absent once there is nothing more to read.
    file: Option<FileHandle>,
    location: Location,
    lease: Lease,
}

/// Serving a range.
impl<'lease> LeasedPath<'lease> {
    /// Opens the file, and streams the range that `choose` picks, given the
    /// file's length. See [`FileStream`].
    ///
    /// The range is not cut down to that length, so use `end.min(len)` for one that
    /// a client sent. Past the end of the file, the stream gives an error. An empty
    /// or reversed range gives an empty stream.
    ///
    /// Opening, the metadata and the first 192 KiB take one trip to the disk's
    /// threads. `choose` runs there, so it must not block.
    #[track_caller]
    pub fn read_range(
        &self,
        choose: impl FnOnce(u64) -> Range<u64> + Send + 'static,
    ) -> Op<'lease, (Metadata, FileStream)> {
        let (lender, location) = (self.disk.lease, self.location());
        let (origin, path) = (lender.origin(), self.clone());
        Async::deliver(async move {
            let disk = &lender.disk;
            path.until_room("read").await?;
            let lease = Lease::lent_by(disk, lender.id, origin?)?;
            let order = Order::new(&location, Use::Reads);
            let start =
                Access::new(disk, lease.id, "read", location.clone(), None)?
                    .start(Runner::Pool, order, |at| start_range(at, choose));
            let RangeStart { stat, range, first_chunk, rest } = start.await?;
            let stream = FileStream {
                range,
                first_chunk,
                reads: VecDeque::new(),
                file: rest.map(FileHandle::closed_by_pool),
                location,
                lease,
            };
            Ok((stat.metadata, stream))
        })
    }
}

impl<A: FileAccess> OwnedFile<A> {
    /// Streams the bytes at these offsets, whatever the file's position.
    pub fn into_stream(self, range: Range<u64>) -> FileStream {
        FileStream {
            range,
            first_chunk: Vec::new(),
            reads: VecDeque::new(),
            location: self.location(),
            file: Some(self.handle.with_runner(Runner::Pool)),
            lease: self.lease,
        }
    }
}

impl FileStream {
    /// The offsets of the bytes that the stream has yet to give.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// Where the file was when it was opened.
    pub fn location(&self) -> Location {
        self.location.clone()
    }

    /// The stream's lease.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Like [`OwnedFile::release_requested`].
    pub fn release_requested(
        &self,
    ) -> impl Future<Output = ReleaseRequest> + Send + use<> {
        super::file::release_requested(&self.lease, &self.location)
    }

    fn read_ahead(&mut self) {
        let Some(handle) = &self.file else { return };
        let unread = self.range.start + self.first_chunk.len() as u64;
        let mut offset = self.reads.back().map_or(unread, |(end, _)| *end);
        while self.reads.len() < CHUNKS_AHEAD && offset < self.range.end {
            let len = CHUNK.min(self.range.end - offset);
            let read = handle.file.start_read(offset, len);
            offset += len;
            self.reads.push_back((offset, read));
        }
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<u8>>> {
        let mut chunk = std::mem::take(&mut self.first_chunk);
        if chunk.is_empty()
            && let Some((end, read)) = self.reads.front_mut()
        {
            chunk = ready!(Pin::new(read).poll(cx)).flatten()?;
            // After a short read, the later ones are at the wrong offsets.
            let is_short = self.range.start + (chunk.len() as u64) < *end;
            self.reads.pop_front();
            if is_short {
                self.reads.clear();
            }
        }
        // A fence ends the stream even if chunks were read before it.
        self.file.iter().try_for_each(|handle| handle.file.check("read"))?;
        if chunk.is_empty() {
            let why = format!("it has no byte at offset {}", self.range.start);
            let error = io::Error::new(io::ErrorKind::UnexpectedEof, why);
            let error = Fault::from(error).error_at("read", &self.location);
            return Poll::Ready(Err(error));
        }
        self.range.start += chunk.len() as u64;
        Poll::Ready(Ok(chunk))
    }
}

impl Stream for FileStream {
    type Item = Result<Bytes>;

    fn poll_next(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes>>> {
        if self.range.is_empty() {
            self.reads.clear();
            self.file = None;
            return Poll::Ready(None);
        }
        self.read_ahead();
        let chunk = ready!(self.poll_chunk(cx));
        match chunk {
            Ok(_) => self.read_ahead(),
            // Nothing follows an error.
            Err(_) => self.range.start = self.range.end,
        }
        Poll::Ready(Some(chunk.map(Bytes::from).map_err(Error::received)))
    }
}

impl fmt::Debug for FileStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileStream({})", self.location)
    }
}
