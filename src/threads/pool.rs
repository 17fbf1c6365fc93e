//! A bounded set of threads, started on demand (invariant 8).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{ClockHold, Task, run_contained, timer};
use crate::sync::{Condvar, Mutex, MutexGuard, thread};

const IDLE_THREAD_LIFETIME: Duration = Duration::from_secs(1);
const START_RETRY: Duration = Duration::from_millis(10);

pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    thread_name: &'static str,
    max_threads: usize,
    state: Mutex<Workers>,
}

#[derive(Default)]
struct Workers {
    queue: VecDeque<Task>,
    /// Includes any that could not be started, and are being retried.
    threads: usize,
    /// What wakes each idle thread. The last to go idle is woken first, since
    /// its caches are warm, and so that a surplus can time out.
    idle: Vec<Arc<Condvar>>,
    /// Threads that have been woken, and have yet to look at the queue.
    waking: usize,
    is_retired: bool,
}

impl Pool {
    pub(crate) fn new(thread_name: &'static str, max_threads: usize) -> Self {
        let state = Mutex::default();
        Self(Arc::new(Shared { thread_name, max_threads, state }))
    }

    /// Queues `job`, which will run whether or not anyone waits for it. A
    /// paused clock waits for it, and for whatever it submits.
    pub(crate) fn submit(&self, job: impl FnOnce() + Send + 'static) {
        let clock = ClockHold::take();
        self.push(Box::new(move || {
            let _context = clock.as_ref().map(ClockHold::enter);
            job();
        }));
    }

    /// Queues `task`, with no regard for a paused clock.
    pub(crate) fn push(&self, task: Task) {
        let mut state = self.0.state.lock().unwrap();
        state.queue.push_back(task);
        self.0.find_thread(state, 0);
    }

    /// Like `push`, from a task that is ending, and whose thread can be next.
    pub(crate) fn push_as_task_ends(&self, task: Task) {
        let mut state = self.0.state.lock().unwrap();
        state.queue.push_back(task);
        self.0.find_thread(state, 1);
    }

    /// Lets threads exit as soon as they are idle. Tasks still run.
    pub(crate) fn retire(&self) {
        let mut state = self.0.state.lock().unwrap();
        state.is_retired = true;
        state.idle.iter().for_each(|wake| wake.notify_one());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.retire();
    }
}

impl Shared {
    fn find_thread(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, Workers>,
        threads_coming_free: usize,
    ) {
        if state.queue.len() <= state.waking + threads_coming_free {
            return;
        }
        if let Some(wake) = state.idle.pop() {
            state.waking += 1;
            drop(state);
            wake.notify_one();
        } else if state.threads < self.max_threads {
            state.threads += 1;
            drop(state);
            self.clone().start_thread();
        }
    }

    fn start_thread(self: Arc<Self>) {
        let builder = thread::Builder::new().name(self.thread_name.into());
        let shared = self.clone();
        if builder.spawn(move || shared.work()).is_err() {
            timer::after(START_RETRY, move || self.start_thread());
        }
    }

    fn work(&self) {
        let mut state = self.state.lock().unwrap();
        let (wake, mut timed_out) = (Arc::new(Condvar::new()), false);
        loop {
            if let Some(task) = state.queue.pop_front() {
                drop(state);
                run_contained(task);
                (state, timed_out) = (self.state.lock().unwrap(), false);
            } else if timed_out || state.is_retired {
                state.threads -= 1;
                return;
            } else {
                state.idle.push(wake.clone());
                let wait;
                (state, wait) =
                    wake.wait_timeout(state, IDLE_THREAD_LIFETIME).unwrap();
                match state.idle.iter().position(|w| Arc::ptr_eq(w, &wake)) {
                    Some(index) => _ = state.idle.remove(index),
                    None => state.waking -= 1,
                }
                timed_out = wait.timed_out();
            }
        }
    }
}
