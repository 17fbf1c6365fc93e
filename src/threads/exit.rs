//! Making a runtime's end wait for the I/O that was accepted on it
//! (invariant 7).
//!
//! Tokio has no hook for shutdown, but it then drops every task. So each
//! runtime gets one task that never finishes, and whose drop waits.

use std::convert::Infallible;
use std::sync::mpsc::RecvTimeoutError::Timeout;
use std::sync::{Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::{Handle, Id, RuntimeFlavor};

/// How long a single-threaded runtime waits in `shutdown_timeout` or
/// `shutdown_background`, whose own limit we cannot see.
pub(super) const HURRIED_WAIT: Duration = Duration::from_secs(1);

static RUNTIMES: Mutex<Vec<(Id, ExitDelay)>> = Mutex::new(Vec::new());

/// While this exists, its runtime's end waits.
#[derive(Clone)]
pub(crate) struct ExitDelay {
    _until_dropped: mpsc::Sender<Infallible>,
}

struct Sentinel {
    runtime: Handle,
    delays: mpsc::Receiver<Infallible>,
}

/// Gives `submit` a delay for the current runtime, to keep with its job.
///
/// On a runtime that is already ending, this waits for that job.
pub(crate) fn delaying_exit(submit: impl FnOnce(Option<ExitDelay>)) {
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
    submit(Some(delay));
    drop_at_exit(&runtime, Sentinel { runtime: runtime.clone(), delays });
}

/// Keeps `value` in a task that never finishes.
pub(super) fn drop_at_exit(runtime: &Handle, value: impl Send + 'static) {
    runtime.spawn(async move {
        let _value = value;
        std::future::pending::<()>().await;
    });
}

impl Sentinel {
    /// A multi-threaded runtime drops this on a worker, and limits its own wait
    /// for that. A single-threaded one drops it on the caller's thread, and
    /// only when in a hurry has it closed its blocking pool by then.
    fn would_outstay_a_limit(&self) -> bool {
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
        let is_busy = self.delays.try_recv() == Err(mpsc::TryRecvError::Empty);
        if is_busy && self.would_outstay_a_limit() {
            if self.delays.recv_timeout(HURRIED_WAIT) == Err(Timeout) {
                // Files that are dropped after this must not each wait again.
                let spent = ExitDelay { _until_dropped: mpsc::channel().0 };
                RUNTIMES.lock().unwrap().push((self.runtime.id(), spent));
            }
        } else {
            _ = self.delays.recv();
        }
    }
}
