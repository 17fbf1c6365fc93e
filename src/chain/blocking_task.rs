//! Callers' blocking closures.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Lease;
use crate::io::Disk;
use crate::names::{Error, ErrorKind, Result};
use crate::threads::LateExitDelay;

/// The result of a closure given to a `spawn_blocking` method.
///
/// The closure starts without being awaited, and holds a lease of its own until
/// it returns. Dropping this leaves it running, and discards what it returns.
/// As with tokio's `spawn_blocking`, the runtime's end waits for it.
///
/// Each closure has a thread to itself, so one that parks delays no other work
/// on its disk. Together they keep one of tokio's blocking threads busy.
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
/// The closure is refused after a fence, and with
/// [`ErrorKind::TooManyClosures`] if its disk is already running 512. If it
/// panics, awaiting this resumes the panic.
pub struct BlockingTask<T>(Result<oneshot::Receiver<std::thread::Result<T>>>);

impl<T: Send + 'static> BlockingTask<T> {
    /// Runs `work`, which must own whatever holds the disk for it.
    pub(super) fn spawn(
        disk: &Disk,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Self {
        let Ok(slot) = disk.closure_slots.clone().try_acquire_owned() else {
            let action = format!("run a closure on disk {}", disk.spec.id());
            return Self::refused(ErrorKind::TooManyClosures.error(action));
        };
        let (sender, receiver) = oneshot::channel();
        // As in tokio's `spawn_blocking`, the closure can reach the runtime.
        let runtime = Handle::try_current().ok();
        let delay = runtime.as_ref().map(LateExitDelay::take);
        disk.closures.submit(move || {
            delay.iter().for_each(LateExitDelay::until_in_force);
            let _context = runtime.as_ref().map(Handle::enter);
            let result = catch_unwind(AssertUnwindSafe(work));
            drop(slot);
            _ = sender.send(result);
            drop(delay);
        });
        Self(Ok(receiver))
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
        let receiver = self.0.as_mut().map_err(|refusal| refusal.clone())?;
        match ready!(Pin::new(receiver).poll(cx)).expect("every job is run") {
            Ok(value) => Poll::Ready(Ok(value)),
            Err(panic) => resume_unwind(panic),
        }
    }
}

impl<T> fmt::Debug for BlockingTask<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingTask").finish_non_exhaustive()
    }
}
