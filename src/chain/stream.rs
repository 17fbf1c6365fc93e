//! A file as a response body.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_core::Stream;

use super::{FileAccess, OwnedFile, ReadOnly};
use crate::io::Chunks;
use crate::names::Result;

/// A range of an [`OwnedFile`], as a stream of buffers that need no copying.
///
/// It reads up to 768 KiB ahead. Like its file, it holds the disk until it is
/// dropped or fenced.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// use futures::TryStreamExt;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("bundle.zip")?;
/// path.write("a bundle").await?;
/// let file = path.open().await?.into_owned()?;
/// let len = file.metadata().await?.len();
/// let body: Vec<_> = file.into_stream(2..len).try_collect().await?;
/// assert_eq!(body.concat(), b"bundle");
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// It gives the whole range or ends in an error: one of the file's, or
/// [`UnexpectedEof`](std::io::ErrorKind::UnexpectedEof) if the file is too
/// short.
#[must_use = "a stream does nothing until it is polled"]
pub struct FileStream<A: FileAccess = ReadOnly> {
    file: OwnedFile<A>,
    chunks: Chunks,
}

impl<A: FileAccess> OwnedFile<A> {
    /// Streams the bytes at these offsets, whatever the file's position.
    pub fn into_stream(self, range: Range<u64>) -> FileStream<A> {
        FileStream { file: self, chunks: Chunks::new(range) }
    }
}

impl<A: FileAccess> FileStream<A> {
    /// The file, for its lease and its location.
    pub fn file(&self) -> &OwnedFile<A> {
        &self.file
    }
}

impl<A: FileAccess> Stream for FileStream<A> {
    type Item = Result<Bytes>;

    fn poll_next(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes>>> {
        let Self { file, chunks } = self.get_mut();
        chunks.poll_next(cx, &file.handle).map_ok(Bytes::from)
    }
}

impl<A: FileAccess> fmt::Debug for FileStream<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileStream({})", self.file.location())
    }
}
