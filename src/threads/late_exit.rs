//! Making a runtime's end wait for callers' closures, as it does for those given
//! to tokio's `spawn_blocking`.
//!
//! A closure may wait for a task, so this wait must come after every task is
//! dropped. Only tokio's blocking pool is waited for that late, so one blocking
//! task stands in for all of a runtime's closures.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use tokio::runtime::{Handle, Id, RuntimeFlavor};
use tokio::sync::oneshot;

/// How long a runtime that is ending is given to start the stand-in.
const START_WAIT: Duration = Duration::from_secs(1);

type Running = oneshot::Sender<Infallible>;

static RUNTIMES: Mutex<Vec<(Id, Weak<Running>)>> = Mutex::new(Vec::new());

/// While this exists, its runtime's end waits.
pub(crate) struct LateExitDelay {
    _until_dropped: Arc<Running>,
}

/// Starts the stand-in if it is dropped before the closures have ended.
struct AtExit {
    runtime: Handle,
    ended: Option<oneshot::Receiver<Infallible>>,
}

impl LateExitDelay {
    pub(crate) fn take(runtime: &Handle) -> Self {
        let mut runtimes = RUNTIMES.lock().unwrap();
        runtimes.retain(|(_, running)| running.strong_count() > 0);
        let mut same = runtimes.iter().filter(|(id, _)| *id == runtime.id());
        if let Some(_until_dropped) = same.find_map(|(_, r)| r.upgrade()) {
            return Self { _until_dropped };
        }
        let (running, ended) = oneshot::channel();
        let _until_dropped = Arc::new(running);
        runtimes.push((runtime.id(), Arc::downgrade(&_until_dropped)));
        drop(runtimes);

        // Tokio panics if its pool has no thread and cannot start one. A
        // multi-threaded runtime's workers count, but by the time that it drops
        // its tasks, its pool is closed.
        if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            let (runtime, ended) = (runtime.clone(), Some(ended));
            runtime.clone().spawn(AtExit { runtime, ended }.wait());
        } else {
            runtime.spawn_blocking(|| ended.blocking_recv());
        }
        Self { _until_dropped }
    }
}

impl AtExit {
    async fn wait(mut self) {
        _ = self.ended.as_mut().expect("only the drop takes it").await;
    }
}

impl Drop for AtExit {
    fn drop(&mut self) {
        if let Some(mut ended) = self.ended.take()
            && ended.try_recv() == Err(oneshot::error::TryRecvError::Empty)
        {
            // One that has not started when the pool closes is never run.
            let (started, has_started) = mpsc::channel::<Infallible>();
            self.runtime.spawn_blocking(|| {
                drop(started);
                ended.blocking_recv()
            });
            _ = has_started.recv_timeout(START_WAIT);
        }
    }
}
