//! Running one blocking call, on a disk's threads or on the caller's.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use slog::{Logger, warn};
use tokio::sync::oneshot;

use super::{Order, Turn};
use crate::io::Disk;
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
    error: Error,
    log: Logger,
}

impl<T: Send + 'static> Job<T> {
    pub(crate) fn start(
        disk: &Disk,
        runner: Runner,
        order: Order,
        work: impl FnMut(&Turn<'_>) -> Result<T> + Send + 'static,
    ) -> Self {
        if runner == Runner::Caller {
            return Self::done(disk.turns.run_here(order, work));
        }
        let (reply, job) = Self::awaiting_reply(&disk.log);
        let mut unfinished = Some((work, reply));
        disk.turns.submit(order, move |turn| {
            let Some((mut work, reply)) = unfinished.take() else { return };
            let result = work(turn);
            if turn.is_deferred() {
                unfinished = Some((work, reply));
            } else {
                // Its ticket goes before the caller wakes.
                drop(work);
                reply.send(result);
            }
        });
        job
    }

    pub(in crate::io) fn done(result: Result<T>) -> Self {
        Self(Source::Done(Some(result)))
    }

    pub(crate) fn awaiting_reply(log: &Logger) -> (Reply<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        (Reply { sender, log: log.clone() }, Self(Source::Sent(receiver)))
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
        Poll::Ready(match &mut self.get_mut().0 {
            Source::Done(result) => {
                result.take().expect("polled after ready").map_err(Error::heard)
            }
            Source::Sent(receiver) => ready!(Pin::new(receiver).poll(cx))
                .expect("a disk's thread panicked")
                .map_err(|failure| failure.error.clone().heard()),
        })
    }
}

impl Drop for Unreceived {
    fn drop(&mut self) {
        if !self.error.was_heard() {
            warn!(self.log, "an abandoned operation failed";
                "error" => &self.error);
        }
    }
}
