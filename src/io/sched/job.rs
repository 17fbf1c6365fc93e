//! Running one blocking call, on a disk's threads or on the caller's.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use slog::{Logger, warn};
use tokio::sync::oneshot;

use super::order::Order;
use super::scheduler::{Awaited, Scheduler};
use crate::names::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Pool,
    Caller,
}

/// The result of work that has started. Dropping it does not stop the work,
/// which goes on in the background.
pub(crate) struct Job<T> {
    result: oneshot::Receiver<Result<T, Unreceived>>,
    awaited: Option<Awaited>,
}

pub(crate) struct Reply<T> {
    sender: oneshot::Sender<Result<T, Unreceived>>,
    log: Logger,
}

/// A failure on its way to a caller, logged if it never arrives (invariant 7).
struct Unreceived(Error, Logger);

impl<T: Send + 'static> Job<T> {
    pub(crate) fn start(
        scheduler: &Arc<Scheduler>,
        runner: Runner,
        order: Order,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        let (reply, mut job) = Self::awaiting_reply(&scheduler.log);
        // `work` is consumed first, so its guard goes before the caller wakes.
        let work = || reply.send(work());
        if runner == Runner::Pool {
            job.awaited = Some(scheduler.submit(order, work));
        } else {
            scheduler.block_until_clear(|| order);
            work();
        }
        job
    }

    pub(crate) fn awaiting_reply(log: &Logger) -> (Reply<T>, Self) {
        let (sender, result) = oneshot::channel();
        (Reply { sender, log: log.clone() }, Self { result, awaited: None })
    }

    /// Makes this background work now, although its result is still wanted.
    pub(in crate::io) fn in_background(self) -> Self {
        Self { awaited: None, ..self }
    }
}

impl<T> Reply<T> {
    pub(crate) fn send(self, result: Result<T>) {
        _ = self.sender.send(result.map_err(|e| Unreceived(e, self.log)));
    }
}

impl<T> Future for Job<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let result = ready!(Pin::new(&mut self.result).poll(cx));
        let result = result.expect("a disk's thread panicked");
        Poll::Ready(result.map_err(|failure| failure.0.clone().received()))
    }
}

impl Drop for Unreceived {
    fn drop(&mut self) {
        let Self(error, log) = &*self;
        if !error.was_received() {
            warn!(log, "an abandoned operation failed"; "error" => error);
        }
    }
}
