//! The last link: an open file, borrowed or owned. Its I/O is in `file_io`.

use std::marker::PhantomData;

use super::mode::runner;
use super::sealed::Sealed;
use super::{Async, Blocking, BlockingTask, Lease, Mode};
use crate::io::FileHandle;
use crate::names::{Location, ReleaseRequest, Result};

/// What a file is open for: [`ReadOnly`] or [`Writable`].
///
/// ```
/// # use disk_lease::{DatasetName, FileAccess, LeasedFile, Result, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// async fn len(file: &LeasedFile<'_, impl FileAccess>) -> Result<u64> {
///     Ok(file.metadata().await?.len())
/// }
/// assert_eq!(len(&path.create().await?).await?, len(&path.open().await?).await?);
/// # Ok(()) }
/// ```
pub trait FileAccess: Sealed + Send + Sync + Unpin + 'static {}

/// The state of a file that can be read.
///
/// ```
/// # use disk_lease::{DatasetName, LeasedFile, ReadOnly, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// # path.write("bytes").await?;
/// let file: LeasedFile<'_, ReadOnly> = path.open().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub enum ReadOnly {}

/// The state of a file that can be read and written.
///
/// ```
/// # use disk_lease::{DatasetName, LeasedFile, Writable, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// let file: LeasedFile<'_, Writable> = path.create().await?;
/// file.set_len(4096).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub enum Writable {}

impl Sealed for ReadOnly {}
impl Sealed for Writable {}
impl FileAccess for ReadOnly {}
impl FileAccess for Writable {}

/// An open file, which must be closed or dropped before its [`Lease`] is.
///
/// It has tokio's I/O traits, or in [`Blocking`] mode std's. [`Mode`] explains
/// its methods' return types.
///
/// A blocking file is unbuffered, like std's. An async one is like tokio's with
/// a `BufReader`:
///
/// - A write returns once its bytes are accepted, and the next write waits
///   until they are written, so small writes need a `BufWriter`. Accepted bytes
///   get written even if the file is then dropped. `flush`,
///   [`sync_all`](Self::sync_all) and [`close`](Self::close) tell you that they
///   were.
/// - Bytes already read ahead do not show what another process has written
///   since. A seek, the end of the file, and a write through this library all
///   cause a fresh read.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("file")?;
///
/// let mut file = path.create().await?;
/// file.write_u32(7).await?;
/// file.rewind().await?;
/// assert_eq!(file.read_u32().await?, 7);
/// file.close().await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Calls fail as std's do. After a write or sync fails, so does every later
/// call, and after a fence they fail with
/// [`ErrorKind::Fenced`](crate::ErrorKind::Fenced).
pub struct LeasedFile<'lease, A: FileAccess = ReadOnly, M: Mode = Async> {
    pub(super) handle: FileHandle,
    lease: Borrow<'lease>,
    state: PhantomData<(A, M)>,
}

/// A borrow that lasts until it is dropped, not just until its last use. It is
/// why releasing a lease with a file still open does not compile (invariant 3).
#[derive(Default)]
pub(super) struct Borrow<'lease>(PhantomData<&'lease Lease>);

impl Drop for Borrow<'_> {
    fn drop(&mut self) {}
}

/// A [`LeasedFile`] with a lease of its own, for a `'static` stream or task.
///
/// It holds the disk, under its consumer's name, until it is dropped or fenced.
/// After a fence every read fails, so a stream never seems to end cleanly.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("bundle.zip")?;
/// # path.write("bytes").await?;
/// let file = path.open().await?.into_owned()?;
/// lease.release();
/// let body = tokio_util::io::ReaderStream::new(file);
/// # drop(body); Ok(()) }
/// ```
///
/// # Errors
///
/// As for a [`LeasedFile`].
pub struct OwnedFile<A: FileAccess = ReadOnly, M: Mode = Async> {
    pub(super) handle: FileHandle,
    pub(super) lease: Lease,
    state: PhantomData<(A, M)>,
}

impl<'lease, A: FileAccess, M: Mode> LeasedFile<'lease, A, M> {
    pub(super) fn new(handle: FileHandle) -> Self {
        let handle = handle.with_runner(runner::<M>());
        Self { handle, lease: Borrow::default(), state: PhantomData }
    }

    /// Writes out what was accepted, closes the file, and reports any write
    /// that failed. For durability, call `sync_all` first.
    pub fn close(self) -> M::Output<'lease, ()> {
        M::deliver(async { self.handle.close().await })
    }

    /// Gives the file a lease of its own.
    ///
    /// # Errors
    ///
    /// Only after a fence.
    #[track_caller]
    pub fn into_owned(self) -> Result<OwnedFile<A, M>> {
        let Self { handle, lease: _borrow, state } = self;
        let handle = handle.closed_by_pool();
        let (disk, id) = handle.file.lend()?;
        Ok(OwnedFile { handle, lease: Lease { disk, id }, state })
    }
}

impl<'lease, A: FileAccess> LeasedFile<'lease, A> {
    /// This file in [`Blocking`] mode, at the same position, for a thread that
    /// may block.
    pub fn into_blocking(self) -> LeasedFile<'lease, A, Blocking> {
        LeasedFile::new(self.handle)
    }

    /// Runs `work` with this file in [`Blocking`] mode, at the same position.
    /// See [`BlockingTask`].
    #[track_caller]
    pub fn spawn_blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(LeasedFile<'_, A, Blocking>) -> T + Send + 'static,
    ) -> BlockingTask<T> {
        match self.into_owned() {
            Ok(file) => file.spawn_blocking(work),
            Err(fenced) => BlockingTask::refused(fenced),
        }
    }
}

impl<A: FileAccess, M: Mode> OwnedFile<A, M> {
    /// The file's lease.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Returns once the file's dataset is withdrawn or the owner wants its disk
    /// back. The future does not borrow the file, or hold the disk.
    ///
    /// Cancel-safe.
    pub fn release_requested(
        &self,
    ) -> impl Future<Output = ReleaseRequest> + Send + use<A, M> {
        release_requested(&self.lease, self.handle.location())
    }

    /// Like [`LeasedFile::close`].
    pub fn close(self) -> M::Output<'static, ()> {
        let Self { handle, lease, .. } = self;
        // The descriptor's own guard keeps the holder listed from here.
        lease.release();
        M::deliver(async { handle.close().await })
    }
}

impl<A: FileAccess> OwnedFile<A> {
    /// Like [`LeasedFile::into_blocking`].
    pub fn into_blocking(self) -> OwnedFile<A, Blocking> {
        let handle =
            self.handle.with_runner(runner::<Blocking>()).closed_by_pool();
        OwnedFile { handle, lease: self.lease, state: PhantomData }
    }

    /// Like [`LeasedFile::spawn_blocking`].
    pub fn spawn_blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(LeasedFile<'_, A, Blocking>) -> T + Send + 'static,
    ) -> BlockingTask<T> {
        let Self { handle, lease, .. } = self;
        BlockingTask::holding(lease, |_| work(LeasedFile::new(handle)))
    }
}

impl<A: FileAccess> OwnedFile<A, Blocking> {
    /// This file in [`Async`] mode, at the same position, to return from a
    /// closure.
    pub fn into_async(self) -> OwnedFile<A> {
        let handle = self.handle.with_runner(runner::<Async>());
        OwnedFile { handle, lease: self.lease, state: PhantomData }
    }
}

/// Returns once `lease`'s disk, or the dataset that `file` is in, is asked for.
pub(super) fn release_requested(
    lease: &Lease,
    file: &Location,
) -> impl Future<Output = ReleaseRequest> + Send + use<> {
    let (gate, id) = (lease.disk.gate.clone(), lease.id);
    let dataset = file.enclosing_dataset();
    async move { gate.requested(id, Some(&dataset)).await }
}
