//! A bounded set of threads, started on demand (invariant 8).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{ClockHold, Task, run_contained, timer};
use crate::sync::{Condvar, Mutex, thread};

const IDLE_THREAD_LIFETIME: Duration = Duration::from_secs(1);
const START_RETRY: Duration = Duration::from_millis(10);

pub(crate) struct Pool(Arc<Mutex<Workers>>);

#[derive(Default)]
struct Workers {
    name: &'static str,
    queue: VecDeque<Task>,
    /// Includes any that could not be started, and are being retried.
    threads: usize,
    max_threads: usize,
    /// What wakes each idle thread. The last to go idle is woken first, since
    /// its caches are warm, and so that a surplus can time out.
    idle: Vec<Arc<Condvar>>,
    /// Threads that have been woken, and have yet to look at the queue.
    waking: usize,
    is_retired: bool,
}

impl Pool {
    pub(crate) fn new(name: &'static str, max_threads: usize) -> Self {
        let workers = Workers { name, max_threads, ..Workers::default() };
        Self(Arc::new(Mutex::new(workers)))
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
        find_thread(&self.0, Some(task), 0);
    }

    /// Like `push`, from a task that is ending, and whose thread can be next.
    pub(crate) fn push_as_task_ends(&self, task: Task) {
        find_thread(&self.0, Some(task), 1);
    }

    /// Allows one more thread while `work` runs. A task that may wait for
    /// another disk uses this, so that it cannot starve its own.
    pub(crate) fn with_extra_thread<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.lock().unwrap().max_threads += 1;
        find_thread(&self.0, None, 0);
        let result = work();
        self.0.lock().unwrap().max_threads -= 1;
        result
    }

    /// Lets threads exit as soon as they are idle. Tasks still run.
    pub(crate) fn retire(&self) {
        let mut state = self.0.lock().unwrap();
        state.is_retired = true;
        state.idle.iter().for_each(|wake| wake.notify_one());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.retire();
    }
}

/// Queues `task`, and wakes or starts a thread unless enough are on their way.
fn find_thread(
    pool: &Arc<Mutex<Workers>>,
    task: Option<Task>,
    about_to_be_free: usize,
) {
    let mut state = pool.lock().unwrap();
    state.queue.extend(task);
    if state.queue.len() <= state.waking + about_to_be_free {
        return;
    }
    if let Some(wake) = state.idle.pop() {
        state.waking += 1;
        drop(state);
        wake.notify_one();
    } else if state.threads < state.max_threads {
        state.threads += 1;
        let name = state.name;
        drop(state);
        start_thread(pool.clone(), name);
    }
}

fn start_thread(pool: Arc<Mutex<Workers>>, name: &'static str) {
    let (builder, shared) = (thread::Builder::new(), pool.clone());
    if builder.name(name.into()).spawn(move || work(&shared)).is_err() {
        timer::after(START_RETRY, move || start_thread(pool, name));
    }
}

fn work(pool: &Arc<Mutex<Workers>>) {
    let mut state = pool.lock().unwrap();
    let (wake, mut timed_out) = (Arc::new(Condvar::new()), false);
    while state.threads <= state.max_threads {
        if let Some(task) = state.queue.pop_front() {
            drop(state);
            run_contained(task);
            (state, timed_out) = (pool.lock().unwrap(), false);
        } else if timed_out || state.is_retired {
            break;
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
    // A thread that was over the limit may have been woken for a task, so
    // another must run that.
    state.threads -= 1;
    drop(state);
    find_thread(pool, None, 0);
}
