//! Running a future to its end on the timer's thread, whatever becomes of its
//! caller and its caller's runtime.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use super::{ClockHold, delaying_exit, timer};

/// The future, until it has ended. Its wakers keep it alive.
struct Detached(Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>);

/// Polls `work` at once, and from then on whenever it is woken. It must not
/// block. The runtime's end and its paused clock wait for it.
pub(crate) fn spawn_detached(work: impl Future<Output = ()> + Send + 'static) {
    let clock = ClockHold::take();
    delaying_exit(|exit_delay| {
        let work = Box::pin(async move {
            work.await;
            drop((clock, exit_delay));
        });
        Arc::new(Detached(Mutex::new(Some(work)))).poll();
    });
}

impl Detached {
    fn poll(self: Arc<Self>) {
        let waker = Waker::from(self.clone());
        let mut work = self.0.lock().unwrap();
        work.take_if(|work| {
            work.as_mut().poll(&mut Context::from_waker(&waker)).is_ready()
        });
    }
}

impl Wake for Detached {
    fn wake(self: Arc<Self>) {
        timer::after(Duration::ZERO, || self.poll());
    }
}
