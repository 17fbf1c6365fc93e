//! Running one blocking call, on a disk's threads or on the caller's.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use slog::{Logger, warn};
use tokio::sync::oneshot;

use super::{Disk, Order};
use crate::names::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Pool,
    Caller,
}

/// The result of work that has started. Dropping it does not stop the work.
pub(crate) struct Job<T>(Source<T>);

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
    error: Option<Error>,
    log: Logger,
}

impl<T: Send + 'static> Job<T> {
    pub(crate) fn start(
        disk: &Disk,
        runner: Runner,
        order: Order,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        if runner == Runner::Caller {
            disk.io.await_turn(&order);
            return Self(Source::Done(Some(work())));
        }
        let (reply, job) = Self::awaiting_reply(&disk.log);
        // `work` is consumed, so its ticket goes before the caller wakes.
        disk.io.submit(order, move || reply.send(work()));
        job
    }

    pub(crate) fn awaiting_reply(log: &Logger) -> (Reply<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        (Reply { sender, log: log.clone() }, Self(Source::Sent(receiver)))
    }
}

impl<T> Reply<T> {
    pub(crate) fn send(self, result: Result<T>) {
        let unreceived =
            |error| Unreceived { error: Some(error), log: self.log };
        _ = self.sender.send(result.map_err(unreceived));
    }
}

impl<T> Unpin for Job<T> {}

impl<T> Future for Job<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Poll::Ready(match &mut self.get_mut().0 {
            Source::Done(result) => result.take().expect("polled after ready"),
            Source::Sent(receiver) => ready!(Pin::new(receiver).poll(cx))
                .expect("a disk's thread panicked")
                .map_err(|mut failure| {
                    failure.error.take().expect("just sent")
                }),
        })
    }
}

impl Drop for Unreceived {
    fn drop(&mut self) {
        if let Some(error) = &self.error {
            warn!(self.log, "an abandoned operation failed"; "error" => %error);
        }
    }
}
