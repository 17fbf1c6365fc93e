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
    source: Source<T>,
    _awaited: Option<Awaited>,
}

enum Source<T> {
    Done(Option<Result<T>>),
    Sent(oneshot::Receiver<Result<T, Unreceived>>),
}

pub(crate) struct Reply<T> {
    sender: oneshot::Sender<Result<T, Unreceived>>,
    log: Logger,
}

/// A failure on its way to a caller, logged if it never arrives (invariant 7).
struct Unreceived {
    error: Error,
    log: Logger,
}

impl<T: Send + 'static> Job<T> {
    pub(crate) fn start(
        scheduler: &Arc<Scheduler>,
        runner: Runner,
        order: Order,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        if runner == Runner::Caller {
            scheduler.block_until_clear(|| order);
            return Self::done(work());
        }
        let (reply, job) = Self::awaiting_reply(&scheduler.log);
        // `work` is consumed first, so its guard goes before the caller wakes.
        let awaited = scheduler.submit(order, || reply.send(work()));
        Self { _awaited: Some(awaited), ..job }
    }

    pub(in crate::io) fn done(result: Result<T>) -> Self {
        Self { source: Source::Done(Some(result)), _awaited: None }
    }

    pub(crate) fn awaiting_reply(log: &Logger) -> (Reply<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        let job = Self { source: Source::Sent(receiver), _awaited: None };
        (Reply { sender, log: log.clone() }, job)
    }
}

impl<T> Reply<T> {
    pub(crate) fn send(self, result: Result<T>) {
        let unreceived = |error| Unreceived { error, log: self.log };
        _ = self.sender.send(result.map_err(unreceived));
    }
}

impl<T> Unpin for Job<T> {}

impl<T> Future for Job<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Poll::Ready(match &mut self.get_mut().source {
            Source::Done(result) => result
                .take()
                .expect("polled after ready")
                .map_err(Error::received),
            Source::Sent(receiver) => ready!(Pin::new(receiver).poll(cx))
                .expect("a disk's thread panicked")
                .map_err(|failure| failure.error.clone().received()),
        })
    }
}

impl Drop for Unreceived {
    fn drop(&mut self) {
        if !self.error.was_received() {
            warn!(self.log, "an abandoned operation failed";
                "error" => &self.error);
        }
    }
}
