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
pub(crate) struct Job<T>(Stage<T>);

enum Stage<T> {
    Done(Option<Result<T>>),
    Sent(oneshot::Receiver<Result<T, Unreceived>>),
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
            return Self(Stage::Done(Some(work())));
        }
        let (sender, receiver) = oneshot::channel();
        let log = disk.log.clone();
        disk.io.submit(order, move || {
            // `work` is consumed, so its ticket goes before the caller wakes.
            let result = work();
            _ = sender.send(
                result.map_err(|error| Unreceived { error: Some(error), log }),
            );
        });
        Self(Stage::Sent(receiver))
    }
}

impl<T> Unpin for Job<T> {}

impl<T> Future for Job<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Poll::Ready(match &mut self.get_mut().0 {
            Stage::Done(result) => result.take().expect("polled after ready"),
            Stage::Sent(receiver) => ready!(Pin::new(receiver).poll(cx))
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
