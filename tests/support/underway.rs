//! One of the owner's calls, stopped inside its closure, as if `zpool` or `zfs`
//! were still running. The test chooses when that ends, and how.

use std::panic::resume_unwind;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, yield_now};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeds,
    Fails,
    Panics,
}

/// What the closure should run.
pub struct Work {
    started: oneshot::Sender<()>,
    ending: oneshot::Receiver<Ending>,
}

/// Dropping this makes the closure panic.
pub struct Underway {
    /// The call has a runtime to itself, which runs only when it is told to.
    runtime: Option<Runtime>,
    caller: AbortHandle,
    ending: Option<oneshot::Sender<Ending>>,
}

impl Work {
    pub async fn run(self) -> Result<(), &'static str> {
        self.started.send(()).unwrap();
        match self.ending.await {
            Ok(Ending::Succeeds) => Ok(()),
            Ok(Ending::Fails) => Err("it failed"),
            Ok(Ending::Panics) | Err(_) => resume_unwind(Box::new(())),
        }
    }
}

impl Underway {
    /// Runs a call until its closure has started. If the call returns first,
    /// the error is what it returned.
    pub fn start<F>(call: impl FnOnce(Work) -> F) -> Result<Self, F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let runtime = Builder::new_current_thread().enable_time().build();
        let runtime = runtime.unwrap();
        let ((started, has_started), (end, ending)) =
            (oneshot::channel(), oneshot::channel());
        let mut caller = runtime.spawn(call(Work { started, ending }));
        let this = Self {
            caller: caller.abort_handle(),
            runtime: Some(runtime),
            ending: Some(end),
        };
        this.run(async {
            tokio::select! {
                Ok(()) = has_started => Ok(()),
                returned = &mut caller => Err(returned.unwrap()),
            }
        })?;
        Ok(this)
    }

    /// Drops the call's future, as a deadline does.
    pub fn cancel(&self) {
        self.caller.abort();
        self.settle();
    }

    /// Returns once all that follows from the closure's end has happened.
    pub fn end(mut self, ending: Ending) {
        self.ending.take().unwrap().send(ending).unwrap();
    }

    /// Runs every task as far as it can go. With no real mount table to read,
    /// none waits for another thread, so a few turns of the scheduler will do.
    fn settle(&self) {
        self.run(async {
            for _ in 0..8 {
                yield_now().await;
            }
        });
        assert!(self.caller.is_finished() || std::thread::panicking());
    }

    /// This uses a thread, so that it also works inside another runtime.
    fn run<T: Send>(&self, future: impl Future<Output = T> + Send) -> T {
        let runtime = self.runtime.as_ref().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| runtime.block_on(future)).join().unwrap()
        })
    }
}

impl Drop for Underway {
    fn drop(&mut self) {
        self.ending = None;
        self.settle();
        self.runtime.take().unwrap().shutdown_background();
    }
}
