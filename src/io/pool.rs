//! A bounded set of threads that belongs to one disk (invariant 8).

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::Order;
use crate::sync::{Condvar, Mutex, MutexGuard, thread};

const IDLE_THREAD_LIFETIME: Duration = Duration::from_secs(1);

pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    thread_name: &'static str,
    max_threads: usize,
    state: Mutex<State>,
    job_queued: Condvar,
    job_finished: Condvar,
}

#[derive(Default)]
struct State {
    /// Jobs start in turn, so one that waits always waits for a running one.
    queue: VecDeque<(Turn, Box<dyn FnOnce() + Send>)>,
    running: Vec<Turn>,
    next_turn: u64,
    threads: usize,
    idle_threads: usize,
    awaiting_turn: usize,
    retired: bool,
}

#[derive(Clone)]
struct Turn {
    number: u64,
    order: Order,
}

impl Pool {
    pub(super) fn new(thread_name: &'static str, max_threads: usize) -> Self {
        Self(Arc::new(Shared {
            thread_name,
            max_threads,
            state: Mutex::default(),
            job_queued: Condvar::new(),
            job_finished: Condvar::new(),
        }))
    }

    /// Queues `job`, which will run whether or not anyone waits for it.
    pub(crate) fn submit(
        &self,
        order: Order,
        job: impl FnOnce() + Send + 'static,
    ) {
        let job = Box::new(job);
        let mut state = self.0.state.lock().unwrap();
        let number = state.next_turn;
        state.next_turn += 1;
        state.queue.push_back((Turn { number, order }, job));
        if state.queue.len() <= state.idle_threads {
            drop(state);
            self.0.job_queued.notify_one();
        } else if state.threads < self.0.max_threads {
            state.threads += 1;
            drop(state);
            self.start_thread();
        }
    }

    /// Blocks until a job with this order could run, for a caller that will do
    /// the job itself.
    pub(super) fn await_turn(&self, order: &Order) {
        let state = self.0.state.lock().unwrap();
        let number = state.next_turn;
        drop(self.0.await_turn(state, number, order));
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.0.state.lock().unwrap().queue.is_empty()
    }

    /// Lets threads exit as soon as they are idle. Jobs still run.
    pub(super) fn retire(&self) {
        let mut state = self.0.state.lock().unwrap();
        state.retired = true;
        if state.idle_threads > 0 {
            self.0.job_queued.notify_all();
        }
    }

    fn start_thread(&self) {
        let shared = self.0.clone();
        let builder = thread::Builder::new().name(self.0.thread_name.into());
        if let Err(error) = builder.spawn(move || shared.work()) {
            let mut state = self.0.state.lock().unwrap();
            state.threads -= 1;
            let stranded = state.threads == 0;
            drop(state);
            assert!(!stranded, "cannot start a thread for a disk: {error}");
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.retire();
    }
}

impl Shared {
    fn work(&self) {
        let mut state = self.state.lock().unwrap();
        let mut timed_out = false;
        loop {
            if let Some((turn, job)) = state.queue.pop_front() {
                state.running.push(turn.clone());
                drop(self.await_turn(state, turn.number, &turn.order));
                // The panic reaches whoever awaits the job as a lost result.
                _ = catch_unwind(AssertUnwindSafe(job));
                state = self.state.lock().unwrap();
                state.running.retain(|running| running.number != turn.number);
                if state.awaiting_turn > 0 {
                    self.job_finished.notify_all();
                }
                timed_out = false;
            } else if timed_out || state.retired {
                state.threads -= 1;
                return;
            } else {
                state.idle_threads += 1;
                let wait;
                (state, wait) = self
                    .job_queued
                    .wait_timeout(state, IDLE_THREAD_LIFETIME)
                    .unwrap();
                state.idle_threads -= 1;
                timed_out = wait.timed_out();
            }
        }
    }

    fn await_turn<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        number: u64,
        order: &Order,
    ) -> MutexGuard<'a, State> {
        while state.earlier_than(number).any(|earlier| order.follows(earlier)) {
            state.awaiting_turn += 1;
            state = self.job_finished.wait(state).unwrap();
            state.awaiting_turn -= 1;
        }
        state
    }
}

impl State {
    fn earlier_than(&self, number: u64) -> impl Iterator<Item = &Order> {
        // Both lists are in the order of their turns.
        let queued = self.queue.iter().map(|(turn, _)| turn);
        let turns = self.running.iter().chain(queued);
        turns.take_while(move |t| t.number < number).map(|t| &t.order)
    }
}
