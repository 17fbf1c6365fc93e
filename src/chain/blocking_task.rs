//! Callers' blocking closures.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Lease;
use crate::io::Disk;
use crate::names::{Error, ErrorKind, Fault, Result};

/// The result of a closure given to a `spawn_blocking` method.
///
/// The closure starts without being awaited, and holds a lease of its own until
/// it returns. Dropping this leaves it running, and discards what it returns.
///
/// It runs on tokio's blocking pool, so it ends with its runtime just as one
/// given to tokio's `spawn_blocking` does. A disk runs at most 128, so that a
/// hung disk cannot fill that pool, which has 512 threads by default. A closure
/// that parks delays none of its disk's I/O.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// use std::io::Write;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log.gz")?;
///
/// let task = path.spawn_blocking(|path| -> std::io::Result<()> {
///     let mut gz = flate2::write::GzEncoder::new(path.create()?, Default::default());
///     gz.write_all(b"a log")?;
///     Ok(gz.finish()?.close()?)
/// });
/// task.await??;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// The closure is refused after a fence, outside a runtime, and with
/// [`ErrorKind::TooManyClosures`] if its disk is at the limit. It also fails if
/// the runtime ends before it starts. If it panics, awaiting this resumes the
/// panic.
pub struct BlockingTask<T>(Result<JoinHandle<T>>);

impl<T: Send + 'static> BlockingTask<T> {
    /// Runs `work`, which must own whatever holds the disk for it.
    pub(super) fn spawn(
        disk: &Disk,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Self {
        let refuse = |fault: Fault| {
            let action = format!("run a closure on disk {}", disk.spec.id());
            Self::refused(fault.error(action))
        };
        let Ok(slot) = disk.closure_slots.clone().try_acquire_owned() else {
            return refuse(ErrorKind::TooManyClosures.into());
        };
        match Handle::try_current() {
            Ok(runtime) => Self(Ok(runtime.spawn_blocking(|| {
                let _slot = slot;
                work()
            }))),
            Err(no_runtime) => refuse(io::Error::other(no_runtime).into()),
        }
    }

    pub(super) fn holding(
        lease: Lease,
        work: impl FnOnce(&Lease) -> T + Send + 'static,
    ) -> Self {
        Self::spawn(&lease.disk.clone(), move || work(&lease))
    }

    pub(super) fn refused(error: Error) -> Self {
        Self(Err(error))
    }
}

impl<T> Future for BlockingTask<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let task = self.0.as_mut().map_err(|refusal| refusal.clone())?;
        Pin::new(task).poll(cx).map_err(|error| match error.try_into_panic() {
            Ok(panic) => resume_unwind(panic),
            Err(dropped) => Fault::Io(dropped.into()).error("run a closure"),
        })
    }
}

impl<T> fmt::Debug for BlockingTask<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingTask").finish_non_exhaustive()
    }
}
