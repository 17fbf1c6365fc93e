//! Making a runtime's end wait for the I/O that was accepted on it
//! (invariant 7).
//!
//! Tokio has no hook for shutdown, but it documents that it then drops every
//! task. So each runtime gets one task that never finishes, and whose drop
//! waits.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::mpsc::{RecvTimeoutError, TryRecvError};
use std::sync::{Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::{Handle, Id, RuntimeFlavor};

/// How long a single-threaded runtime waits in `shutdown_timeout` or
/// `shutdown_background`, whose own limit we cannot see.
const LIMITED_SHUTDOWN_WAIT: Duration = Duration::from_secs(1);

/// A runtime is listed only while it has its task, since tokio may reuse the id
/// of one that has ended.
static RUNTIMES: Mutex<Vec<(Id, ExitDelay)>> = Mutex::new(Vec::new());

thread_local! {
    /// The I/O that a hurried shutdown on this thread last gave up on. While
    /// that still hangs, the files that the shutdown goes on to drop do not each
    /// wait again.
    static TIMED_OUT_IO: Cell<Option<Delays>> = const { Cell::new(None) };
}

/// While this exists, its runtime's end waits.
#[derive(Clone)]
pub(crate) struct ExitDelay {
    _until_dropped: mpsc::Sender<Infallible>,
}

/// Disconnects once a runtime's last [`ExitDelay`] is dropped.
type Delays = mpsc::Receiver<Infallible>;

/// Waits for its runtime's delays when it is dropped.
struct Sentinel {
    runtime: Handle,
    delays: Option<Delays>,
}

/// Gives `submit` a delay for the current runtime, to keep with its job.
///
/// On a runtime that is already ending, this waits for that job.
pub(crate) fn delaying_exit<T>(
    submit: impl FnOnce(Option<ExitDelay>) -> T,
) -> T {
    let Ok(runtime) = Handle::try_current() else { return submit(None) };
    let mut runtimes = RUNTIMES.lock().unwrap();
    if let Some((_, delay)) = runtimes.iter().find(|r| r.0 == runtime.id()) {
        let delay = delay.clone();
        drop(runtimes);
        return submit(Some(delay));
    }
    let (_until_dropped, delays) = mpsc::channel();
    let delay = ExitDelay { _until_dropped };
    runtimes.push((runtime.id(), delay.clone()));
    drop(runtimes);
    let submitted = submit(Some(delay));
    let sentinel = Sentinel { runtime: runtime.clone(), delays: Some(delays) };
    runtime.spawn(async move {
        let _sentinel = sentinel;
        std::future::pending::<()>().await;
    });
    submitted
}

impl Sentinel {
    /// Whether waiting here would hold up a shutdown that has a time limit.
    ///
    /// A multi-threaded runtime drops this on a worker, and limits its own wait
    /// for that. A single-threaded one drops it on the caller's thread, and has
    /// closed its blocking pool by then only if the shutdown has a limit. Tokio
    /// does not document that, nor that a refused task fails at once, so the
    /// test `tokio_shows_a_hurried_shutdown_as_we_assume` pins both.
    fn has_time_limit(&self) -> bool {
        self.runtime.runtime_flavor() == RuntimeFlavor::CurrentThread && {
            let probe = self.runtime.spawn_blocking(|| ());
            let probe = std::pin::pin!(tokio::task::coop::unconstrained(probe));
            let refused = probe.poll(&mut Context::from_waker(Waker::noop()));
            matches!(refused, Poll::Ready(Err(_)))
        }
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        RUNTIMES.lock().unwrap().retain(|(id, _)| *id != self.runtime.id());
        let is_busy = |d: &Delays| d.try_recv() == Err(TryRecvError::Empty);
        let Some(delays) = self.delays.take_if(|d| is_busy(d)) else { return };
        if !self.has_time_limit() {
            _ = delays.recv();
            return;
        }
        // This fails only in a thread's last destructors, and then nothing waits.
        _ = TIMED_OUT_IO.try_with(|timed_out| {
            timed_out.set(timed_out.take().filter(is_busy).or_else(|| {
                let waited = delays.recv_timeout(LIMITED_SHUTDOWN_WAIT);
                (waited == Err(RecvTimeoutError::Timeout)).then_some(delays)
            }));
        });
    }
}
