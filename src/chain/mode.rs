//! Async or blocking, as a type parameter on the chain.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::pipe::Pipe;
use super::sealed::Sealed;
use crate::io::Runner;
use crate::names::Result;
use crate::tasks::block_on;

/// How the chain's operations deliver their results.
///
/// A method documented as returning `M::Output<'_, T>` returns a future of
/// [`Result<T>`] in [`Async`] mode, and the `Result<T>` itself in [`Blocking`]
/// mode.
///
/// ```
/// # use disk_lease::{DatasetName, LeasedPath, Mode, Result, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// fn rotated<'l, M: Mode>(log: &LeasedPath<'l, M>) -> Result<LeasedPath<'l, M>> {
///     log.with_extension("0")
/// }
/// assert_eq!(rotated(&path)?.file_name(), Some("log.0"));
/// # Ok(()) }
/// ```
pub trait Mode: Sealed + Copy + Send + Sync + Unpin + 'static {
    /// [`Op<'lease, T>`], or [`Result<T>`].
    type Output<'lease, T: 'lease>;

    /// A child's standard input: tokio's `ChildStdin`, or std's.
    type Stdin: Pipe;
    /// A child's standard output.
    type Stdout: Pipe;
    /// A child's standard error.
    type Stderr: Pipe;

    #[doc(hidden)]
    const BLOCKS: bool;

    #[doc(hidden)]
    fn deliver<'lease, T: 'lease>(
        work: impl Future<Output = Result<T>> + Send + 'lease,
    ) -> Self::Output<'lease, T>;
}

/// The default [`Mode`]: operations are futures, and run on the disk's threads.
///
/// ```
/// # use disk_lease::{Async, DatasetName, LeasedPath, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// let path: LeasedPath<'_, Async> = path;
/// path.write("bytes").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Async {}

/// The [`Mode`] for threads that may block: operations run on the caller's.
///
/// Enter it with
/// [`LeasedPath::spawn_blocking`](crate::LeasedPath::spawn_blocking)
/// or [`ManagedDisk::blocking`](crate::ManagedDisk::blocking).
///
/// ```
/// # use disk_lease::{Blocking, DatasetName, LeasedPath, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// let write = |path: LeasedPath<'_, Blocking>| path.write("bytes");
/// path.spawn_blocking(write).await??;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Blocking {}

impl Sealed for Async {}
impl Sealed for Blocking {}

impl Mode for Async {
    type Output<'lease, T: 'lease> = Op<'lease, T>;
    type Stdin = tokio::process::ChildStdin;
    type Stdout = tokio::process::ChildStdout;
    type Stderr = tokio::process::ChildStderr;
    const BLOCKS: bool = false;

    fn deliver<'lease, T: 'lease>(
        work: impl Future<Output = Result<T>> + Send + 'lease,
    ) -> Op<'lease, T> {
        Op(Box::pin(work))
    }
}

impl Mode for Blocking {
    type Output<'lease, T: 'lease> = Result<T>;
    type Stdin = std::process::ChildStdin;
    type Stdout = std::process::ChildStdout;
    type Stderr = std::process::ChildStderr;
    const BLOCKS: bool = true;

    fn deliver<'lease, T: 'lease>(
        work: impl Future<Output = Result<T>> + Send + 'lease,
    ) -> Result<T> {
        block_on(work)
    }
}

pub(super) fn runner<M: Mode>() -> Runner {
    if M::BLOCKS { Runner::Caller } else { Runner::Pool }
}

/// An operation in [`Async`] mode: a future of [`Result<T>`].
///
/// ```
/// # use disk_lease::{DatasetName, Op, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// let write: Op<'_, ()> = path.write("bytes");
/// assert!(!path.try_exists().await?);
/// write.await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// The operation starts when it is first polled. After that, dropping the
/// future does not stop it: it holds the disk until it ends, and if it fails
/// the failure is logged. If it changes its path, later operations on an
/// overlapping path wait for it, and so do files that were opened by that path.
///
/// Cancelled operations cannot pile up without limit. While a disk has 1,024
/// that are unfinished, a new one waits before it starts.
#[must_use = "an operation does nothing until it is awaited"]
pub struct Op<'lease, T>(
    Pin<Box<dyn Future<Output = Result<T>> + Send + 'lease>>,
);

impl<T> Future for Op<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for Op<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Op").finish_non_exhaustive()
    }
}
