//! A disk's unfinished jobs, each waiting for earlier work or for a thread.
//!
//! A job only ever waits for an earlier one, so they cannot deadlock. While it
//! waits it takes no thread (invariant 8).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slog::Logger;
use tokio::sync::Notify;

use super::order::{Order, WaitsFor};
use crate::sync::{Mutex, mpsc};
use crate::tasks::wait_for;
use crate::threads::{ClockHold, Pool, Task, delaying_exit, run_contained};

const MAX_THREADS: usize = 16;
/// While a disk has this much background work, new async calls do not start.
const MAX_BACKGROUND: usize = 1024;

pub(crate) struct Scheduler {
    pub(in crate::io) log: Logger,
    pub(in crate::io) pool: Pool,
    jobs: Mutex<Jobs>,
    has_room: Notify,
}

#[derive(Default)]
struct Jobs {
    /// Counts arrivals and cancellations. A job's number is its arrival, and it
    /// waits only for work that was already in the background by then.
    sequence: u64,
    unfinished: BTreeMap<u64, Entry>,
    /// Each background job, by the value of `sequence` when it became one.
    background: BTreeMap<u64, u64>,
    /// Each job on an open file, with the address of that file.
    on_files: BTreeSet<(usize, u64)>,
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

impl Scheduler {
    pub(in crate::io) fn new(log: Logger) -> Arc<Self> {
        let (jobs, has_room) = Default::default();
        let pool = Pool::new("disk-io", MAX_THREADS);
        Arc::new(Self { log, pool, jobs, has_room })
    }

    /// Runs `work` on one of the disk's threads once `order` allows, whether or
    /// not anyone waits for it.
    pub(super) fn submit(
        self: &Arc<Self>,
        order: Order,
        work: impl FnOnce() + Send + 'static,
    ) -> Awaited {
        let (scheduler, clock) = (self.clone(), ClockHold::take());
        let only_feeds_a_copy = order.only_feeds_a_copy();
        let submit = |exit_delay| {
            let mut jobs = self.jobs.lock().unwrap();
            let number = jobs.insert(order);
            let task = Box::new(move || {
                let _context = clock.as_ref().map(ClockHold::enter);
                // A panic reaches whoever awaits the job, as a lost result.
                run_contained(work);
                scheduler.finish(number);
                drop(exit_delay);
            });
            let ready = jobs.ready_or_enqueue(number, task);
            drop(jobs);
            ready.into_iter().for_each(|task| self.pool.push(task));
            Awaited(self.clone(), number)
        };
        // A runtime that is already ending would wait right here, for a job that
        // cannot end until the copy's other half has started. It waits for that.
        if only_feeds_a_copy { submit(None) } else { delaying_exit(submit) }
    }

    /// Blocks until a job with this order could run. A blocking caller's work is
    /// over before it can ask for more, so nothing need wait for that work.
    pub(in crate::io) fn block_until_clear(
        self: &Arc<Self>,
        order: impl FnOnce() -> Order,
    ) {
        if let Some(order) = self.order_if_blocked(order) {
            let (sender, is_clear) = mpsc::channel::<()>();
            let _awaited = self.submit(order, || drop(sender));
            _ = is_clear.recv();
        }
    }

    /// Gives the order, if a job that had it would have to wait.
    pub(in crate::io) fn order_if_blocked(
        &self,
        order: impl FnOnce() -> Order,
    ) -> Option<Order> {
        let jobs = self.jobs.lock().unwrap();
        let order = (!jobs.unfinished.is_empty()).then(order)?;
        jobs.blocker(&order, u64::MAX).map(|_| order)
    }

    /// Returns once there is room for more background work, which any async
    /// call becomes if it is cancelled.
    pub(crate) async fn until_room(&self) {
        let count = || self.jobs.lock().unwrap().background.len();
        wait_for(&self.has_room, || (count() < MAX_BACKGROUND).then_some(()))
            .await
    }

    /// Forgets a job, and starts or wakes whatever waited only for it.
    fn finish(&self, number: u64) {
        let mut jobs = self.jobs.lock().unwrap();
        let was_just_full = jobs.background.len() == MAX_BACKGROUND;
        let waiting = jobs.remove(number).into_iter();
        let ready: Vec<_> = waiting
            .filter_map(|(n, task)| jobs.ready_or_enqueue(n, task))
            .collect();
        drop(jobs);
        ready.into_iter().for_each(|task| self.pool.push_as_task_ends(task));
        if was_just_full {
            self.has_room.notify_waiters();
        }
    }
}

impl Jobs {
    fn insert(&mut self, order: Order) -> u64 {
        self.sequence += 1;
        let number = self.sequence;
        self.on_files.extend(order.file.map(|(file, _)| (file, number)));
        self.unfinished.insert(number, Entry { order, ..Entry::default() });
        number
    }

    /// Gives the jobs that were waiting for it.
    fn remove(&mut self, number: u64) -> Vec<(u64, Task)> {
        let entry = self.unfinished.remove(&number).expect("it ends only once");
        entry.background_since.map(|since| self.background.remove(&since));
        entry.order.file.map(|(file, _)| self.on_files.remove(&(file, number)));
        entry.waiting
    }

    /// Returns the task if it can run, and otherwise queues it behind its blocker.
    fn ready_or_enqueue(&mut self, number: u64, task: Task) -> Option<Task> {
        let order = &self.unfinished[&number].order;
        let Some(blocker) = self.blocker(order, number) else {
            return Some(task);
        };
        let blocker = self.unfinished.entry(blocker).or_default();
        blocker.waiting.push((number, task));
        None
    }

    /// A job that delays one with this order, which has the number `arrival`.
    fn blocker(&self, order: &Order, arrival: u64) -> Option<u64> {
        if let Some((file, _)) = order.file
            && let Some(&(_, previous)) =
                self.on_files.range((file, 0)..(file, arrival)).next_back()
        {
            Some(previous)
        } else if order.waits == WaitsFor::Everything {
            self.unfinished.range(..arrival).next_back().map(|job| *job.0)
        } else {
            let earlier = self.background.range(..arrival).map(|job| *job.1);
            earlier.rev().find(|n| order.follows(&self.unfinished[n].order))
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let jobs = &mut *self.0.jobs.lock().unwrap();
        if let Some(entry) = jobs.unfinished.get_mut(&self.1) {
            jobs.sequence += 1;
            entry.background_since = Some(jobs.sequence);
            jobs.background.insert(jobs.sequence, self.1);
        }
    }
}
