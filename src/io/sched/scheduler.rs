//! A disk's unfinished jobs, each waiting for earlier work or for a thread.
//!
//! A job only ever waits for an earlier one, so they cannot deadlock. While it
//! waits it takes no thread (invariant 8).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slog::Logger;
use tokio::sync::Notify;

use super::order::{Order, Waits};
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};
use crate::sync::{Condvar, Mutex};
use crate::threads::{ClockHold, Pool, Task, delaying_exit, run_contained};

const MAX_THREADS: usize = 16;
/// While a disk has this much background work, new async calls do not start.
const MAX_BACKGROUND: usize = 1024;

pub(crate) struct Scheduler {
    pub(super) log: Logger,
    pool: Pool,
    jobs: Mutex<Jobs>,
    /// Wakes blocking callers that wait for a job.
    finished: Condvar,
    has_room: Notify,
    /// These two summarize `jobs`, so that most calls need not lock it.
    is_idle: AtomicBool,
    is_full: AtomicBool,
}

/// Jobs are numbered from `clock` as they arrive.
#[derive(Default)]
struct Jobs {
    clock: u64,
    unfinished: BTreeMap<u64, Entry>,
    /// Each background job, by the time on `clock` when it became one.
    background: BTreeMap<u64, u64>,
    /// Each job on an open file, with the address of that file.
    on_files: BTreeSet<(usize, u64)>,
    blocked_callers: usize,
}

#[derive(Default)]
struct Entry {
    order: Order,
    background_since: Option<u64>,
    /// The jobs that wait for this one.
    waiting: Vec<(u64, Task)>,
}

/// Held by whoever awaits a job. Dropping it makes the job background work.
pub(super) struct Awaited(Arc<Scheduler>, u64);

/// Background work that runs elsewhere. Later jobs wait until this is dropped.
pub(in crate::io) struct Reservation(Arc<Scheduler>, u64);

impl Scheduler {
    pub(in crate::io) fn new(log: Logger) -> Arc<Self> {
        Arc::new(Self {
            log,
            pool: Pool::new("disk-io", MAX_THREADS),
            jobs: Mutex::default(),
            finished: Condvar::new(),
            has_room: Notify::new(),
            is_idle: AtomicBool::new(true),
            is_full: AtomicBool::new(false),
        })
    }

    /// Runs `work` on one of the disk's threads once `order` allows, whether or
    /// not anyone waits for it.
    pub(super) fn submit(
        self: &Arc<Self>,
        order: Order,
        work: impl FnOnce() + Send + 'static,
    ) -> Awaited {
        let (scheduler, clock) = (self.clone(), ClockHold::take());
        delaying_exit(|exit_delay| {
            let mut jobs = self.jobs.lock().unwrap();
            let number = jobs.insert(order);
            let task = Box::new(move || {
                let context = clock.as_ref().map(ClockHold::enter);
                // A panic reaches whoever awaits the job, as a lost result.
                run_contained(work);
                drop(context);
                scheduler.finish(number, Pool::push_as_task_ends);
                drop(exit_delay);
            });
            let ready = jobs.unless_blocked(number, task);
            self.summarize(&jobs);
            drop(jobs);
            ready.into_iter().for_each(|task| self.pool.push(task));
            Awaited(self.clone(), number)
        })
    }

    pub(in crate::io) fn reserve(
        self: &Arc<Self>,
        order: Order,
    ) -> Reservation {
        let mut jobs = self.jobs.lock().unwrap();
        let number = jobs.insert(order.in_background());
        self.summarize(&jobs);
        Reservation(self.clone(), number)
    }

    /// Blocks until a job with this order could run. A blocking caller's work is
    /// over before it can ask for more, so nothing need wait for that work.
    pub(in crate::io) fn block_until_clear(
        &self,
        order: impl FnOnce() -> Order,
    ) {
        if self.is_idle() {
            return;
        }
        let (order, mut jobs) = (order(), self.jobs.lock().unwrap());
        let now = jobs.clock + 1;
        while jobs.blocker(&order, now).is_some() {
            jobs.blocked_callers += 1;
            jobs = self.finished.wait(jobs).unwrap();
            jobs.blocked_callers -= 1;
        }
    }

    /// Returns once there is room for more background work, which any async
    /// call becomes if it is cancelled.
    pub(crate) async fn until_room(&self) {
        while self.is_full.load(SeqCst) {
            // A `Notified` hears `notify_waiters` from the moment it is made.
            let notified = self.has_room.notified();
            if self.is_full.load(SeqCst) {
                notified.await;
            }
        }
    }

    pub(in crate::io) fn is_idle(&self) -> bool {
        self.is_idle.load(SeqCst)
    }

    pub(in crate::io) fn retire(&self) {
        self.pool.retire();
    }

    /// Forgets a job, and starts or wakes whatever waited only for it.
    fn finish(&self, number: u64, push: fn(&Pool, Task)) {
        let mut jobs = self.jobs.lock().unwrap();
        let waiting = jobs.remove(number).into_iter();
        let ready: Vec<_> = waiting
            .filter_map(|(n, task)| jobs.unless_blocked(n, task))
            .collect();
        let was_full = self.is_full.load(SeqCst);
        self.summarize(&jobs);
        let made_room = was_full && !self.is_full.load(SeqCst);
        if jobs.blocked_callers > 0 {
            self.finished.notify_all();
        }
        drop(jobs);
        ready.into_iter().for_each(|task| push(&self.pool, task));
        if made_room {
            self.has_room.notify_waiters();
        }
    }

    fn summarize(&self, jobs: &Jobs) {
        self.is_idle.store(jobs.unfinished.is_empty(), SeqCst);
        self.is_full.store(jobs.background.len() >= MAX_BACKGROUND, SeqCst);
    }
}

impl Jobs {
    fn insert(&mut self, order: Order) -> u64 {
        self.clock += 1;
        let (number, is_background) = (self.clock, order.is_background);
        self.on_files.extend(order.file.map(|file| (file, number)));
        self.unfinished.insert(number, Entry { order, ..Entry::default() });
        if is_background {
            self.move_to_background(number);
        }
        number
    }

    fn move_to_background(&mut self, number: u64) {
        if let Some(entry) = self.unfinished.get_mut(&number)
            && entry.background_since.is_none()
        {
            self.clock += 1;
            entry.background_since = Some(self.clock);
            self.background.insert(self.clock, number);
        }
    }

    /// Gives the jobs that were waiting for it.
    fn remove(&mut self, number: u64) -> Vec<(u64, Task)> {
        let entry = self.unfinished.remove(&number).expect("it ends only once");
        entry.background_since.map(|since| self.background.remove(&since));
        entry.order.file.map(|file| self.on_files.remove(&(file, number)));
        entry.waiting
    }

    /// Gives `task` back if its job can run now, and else has it wait.
    fn unless_blocked(&mut self, number: u64, task: Task) -> Option<Task> {
        let order = &self.unfinished[&number].order;
        let Some(blocker) = self.blocker(order, number) else {
            return Some(task);
        };
        self.unfinished
            .entry(blocker)
            .or_default()
            .waiting
            .push((number, task));
        None
    }

    /// A job that delays one with this order, which arrived at time `arrival`.
    fn blocker(&self, order: &Order, arrival: u64) -> Option<u64> {
        let on_same_file = order.file.and_then(|file| {
            self.on_files.range((file, 0)..(file, arrival)).next_back()
        });
        match (on_same_file, order.waits) {
            (Some(&(_, previous)), _) => Some(previous),
            (None, Waits::Never) => None,
            (None, Waits::ForEverything) => {
                self.unfinished.range(..arrival).next_back().map(|job| *job.0)
            }
            (None, Waits::ForConflicts | Waits::ForAllFiles) => {
                let earlier =
                    self.background.range(..arrival).map(|job| *job.1);
                earlier.rev().find(|n| order.follows(&self.unfinished[n].order))
            }
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let mut jobs = self.0.jobs.lock().unwrap();
        jobs.move_to_background(self.1);
        self.0.summarize(&jobs);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.finish(self.1, Pool::push);
    }
}
