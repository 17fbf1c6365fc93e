//! A request's body, written to a file as it arrives.

use std::future::poll_fn;
use std::io::SeekFrom;
use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::Bytes;
use futures_core::Stream;

use super::batches::Batches;
use super::{LeasedPath, StagedFile};
use crate::io::content::{self, Open};
use crate::io::{Access, FileHandle, Order, Use, staging};
use crate::names::{Fault, Result};

/// Writing a stream.
impl<'lease> LeasedPath<'lease> {
    /// Writes `body` at `offset` in a file that exists, closes the file, and
    /// gives the number of bytes. The rest of the file is left as it was, and any
    /// gap before `offset` reads as zeros. This does not sync the file.
    ///
    /// [Create](Self::create) the file before an upload's first chunk. For a body
    /// that is the whole file, use [`stage_stream`](Self::stage_stream).
    ///
    /// The buffers are not copied, and up to 768 KiB more are received while
    /// the disk writes. If this is cancelled, the file has some first part of
    /// `body`.
    ///
    /// ```
    /// # use disk_lease::{DatasetName, testing::TestSled};
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(1).await;
    /// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
    /// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("bundle.zip")?;
    /// # let body = futures::stream::iter([std::io::Result::Ok("bundle".into())]);
    /// path.write("a ").await?;
    /// assert_eq!(path.write_stream(2, body).await??, 6);
    /// assert_eq!(path.read().await?, b"a bundle");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The outer error is the disk's. The inner one is the first that `body`
    /// gave, and everything before it has been written.
    pub async fn write_stream<E>(
        &self,
        offset: u64,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Result<u64, E>> {
        let body = pin!(body);
        let mut body = Batches::new(body, offset);
        let open = |at: &Access| content::open(at, Open::ReadWrite);
        let opened = self.start_writing("write", open, false, &mut body);
        // A short body is written and closed by the job that opened the file.
        let closing = opened.await?.map(FileHandle::close);
        poll_fn(|cx| body.poll_written(cx)).await?;
        if let Some(closing) = closing {
            closing.await?;
        }
        Ok(body.end.transpose().map(|_| body.offset - offset))
    }

    /// Like [`stage`](Self::stage), and writes `body` to the staged file as
    /// [`write_stream`](Self::write_stream) would. The caller can check what it
    /// received before it commits.
    ///
    /// To write one body to several disks, feed a bounded channel for each. A
    /// channel ends in the same way whether its sender finished or failed, so
    /// join the code that feeds them, and commit only if that succeeded.
    ///
    /// ```
    /// # use disk_lease::{DatasetName, testing::TestSled};
    /// use futures::TryStreamExt;
    /// use sha2::{Digest, Sha256};
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(1).await;
    /// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
    /// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("artifact")?;
    /// # let body = futures::stream::iter([std::io::Result::Ok(bytes::Bytes::from("new"))]);
    /// # let expected = Sha256::digest("new");
    ///
    /// let mut hasher = Sha256::new();
    /// let body = body.inspect_ok(|piece| hasher.update(piece));
    /// let staged = path.stage_stream(body).await??;
    /// if hasher.finalize() == expected {
    ///     staged.commit().await?;
    /// }
    /// # assert_eq!(path.read().await?, b"new");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The outer error is the disk's, and the inner one is `body`'s. After
    /// either, or if this is cancelled, the staged file is discarded.
    pub async fn stage_stream<E>(
        &self,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Result<StagedFile<'lease>, E>> {
        let body = pin!(body);
        let mut body = Batches::new(body, 0);
        let opened =
            self.start_writing("stage", staging::stage, true, &mut body);
        let mut file = opened.await?.expect("the file was kept open");
        poll_fn(|cx| body.poll_written(cx)).await?;
        file.start_seek(SeekFrom::Start(body.offset))?;
        let staged = StagedFile::new(file);
        Ok(body.end.transpose().map(|_| staged))
    }

    /// Opens the file and starts every write. The job that opens it also writes
    /// whatever `body` has ready. If that is everything, it closes the file too,
    /// unless `keep_open` is set.
    async fn start_writing<E>(
        &self,
        action: &'static str,
        open: fn(&Access) -> Result<FileHandle, Fault>,
        keep_open: bool,
        body: &mut Batches<'_, impl Stream<Item = Result<Bytes, E>>, E>,
    ) -> Result<Option<FileHandle>> {
        poll_fn(|cx| {
            body.receive(cx);
            Poll::Ready(())
        })
        .await;
        let keep_open = keep_open || body.end.is_none();
        let write_first = body.take();
        let order = Order::new(&self.location, Use::Destroys);
        let mut opening = pin!(self.run_in(action, order, move |at| {
            let handle = open(at)?;
            write_first(&handle.file).map_err(Fault::Complete)?;
            Ok(keep_open.then_some(handle))
        }));
        let opened = poll_fn(|cx| {
            let opened = Pin::as_mut(&mut opening).poll(cx);
            if opened.is_pending() {
                body.receive(cx);
            }
            opened
        });
        let Some(handle) = opened.await? else { return Ok(None) };
        let handle = handle.closed_by_pool();
        body.start_writes(&handle.file).await?;
        Ok(Some(handle))
    }
}
