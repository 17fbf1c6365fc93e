//! A disk's unfinished jobs, each waiting for its turn or for a thread.
//!
//! A job only ever waits for an earlier one, so they cannot deadlock. While it
//! waits it takes no thread (invariant 8).

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::{Key, Order};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::threads::{ClockHold, ExitDelay, Pool, Task, delaying_exit};

const MAX_THREADS: usize = 16;
/// Lingering must not keep other work from a thread.
const MAX_LINGERING: usize = 4;

pub(in crate::io) struct Turns {
    pool: Pool,
    state: Mutex<State>,
    marks_changed: Condvar,
    hurry: Condvar,
    /// Spares blocking callers the lock.
    is_idle: AtomicBool,
    path_changes: AtomicU64,
    unlinks: AtomicU64,
}

#[derive(Default)]
struct State {
    next_number: u64,
    /// Each unfinished job's number, with the jobs parked until it finishes.
    unfinished: BTreeMap<u64, Vec<Queued>>,
    marks: BTreeSet<(Key, u64)>,
    blocked_callers: usize,
    /// The jobs that are in [`Turn::linger`].
    lingering: Vec<u64>,
}

struct Queued {
    number: u64,
    order: Order,
    work: Box<dyn FnMut(&Turn<'_>) + Send>,
    clock: Option<ClockHold>,
    _exit: Option<ExitDelay>,
}

/// A running job's place in the order.
pub(crate) struct Turn<'a> {
    turns: &'a Arc<Turns>,
    number: u64,
    /// A job on the caller's thread has none.
    marks: RefCell<Vec<Key>>,
    /// Whether any earlier job on an open file was unfinished at the start.
    pub(in crate::io) follows_files: bool,
    deferred_for: Cell<Option<Key>>,
    /// A paused clock waits for the job, and so its caller may too.
    holds_clock: bool,
}

impl Turns {
    pub(in crate::io) fn new() -> Arc<Self> {
        Arc::new(Self {
            pool: Pool::new("disk-io", MAX_THREADS),
            state: Mutex::default(),
            marks_changed: Condvar::new(),
            hurry: Condvar::new(),
            is_idle: AtomicBool::new(true),
            path_changes: AtomicU64::new(0),
            unlinks: AtomicU64::new(0),
        })
    }

    /// Runs `work` in its turn on one of the disk's threads, whether or not
    /// anyone waits for it, and again whenever it defers.
    pub(in crate::io) fn submit(
        self: &Arc<Self>,
        order: Order,
        work: impl FnMut(&Turn<'_>) + Send + 'static,
    ) {
        let (work, clock) = (Box::new(work), ClockHold::take());
        delaying_exit(|_exit| {
            let mut state = self.state.lock().unwrap();
            self.note(&order);
            let number = state.next_number;
            state.next_number += 1;
            state.unfinished.insert(number, Vec::new());
            state.marks.extend(order.marks.iter().map(|&key| (key, number)));
            self.is_idle.store(false, SeqCst);
            let job = Queued { number, order, work, clock, _exit };
            if let Some(task) = self.park_or_release(&mut state, job) {
                drop(state);
                self.pool.push(task);
            }
        });
    }

    /// Runs `work` in its turn on this thread. It is over before the caller can
    /// ask for more, so nothing need wait for it.
    pub(in crate::io) fn run_here<T>(
        self: &Arc<Self>,
        mut order: Order,
        mut work: impl FnMut(&Turn<'_>) -> T,
    ) -> T {
        self.note(&order);
        if self.is_idle() {
            return work(&Turn::new(self, 0, false));
        }
        let mut state = self.state.lock().unwrap();
        let number = state.next_number;
        loop {
            while state.blocker(&order, number).is_some() {
                state.blocked_callers += 1;
                self.end_lingering(&state);
                state = self.marks_changed.wait(state).unwrap();
                state.blocked_callers -= 1;
            }
            let follows_files = state.marker(Key::AnyFile, number).is_some();
            drop(state);
            let turn = Turn::new(self, number, follows_files);
            let result = work(&turn);
            let Some(key) = turn.deferred_for.get() else { return result };
            order.awaits.push(key);
            state = self.state.lock().unwrap();
        }
    }

    /// Has each lingering job ask again whether it should be.
    pub(in crate::io) fn hurry(&self) {
        self.end_lingering(&self.state.lock().unwrap());
    }

    fn end_lingering(&self, state: &State) {
        if !state.lingering.is_empty() {
            self.hurry.notify_all();
        }
    }

    pub(in crate::io) fn is_idle(&self) -> bool {
        self.is_idle.load(SeqCst)
    }

    /// How many changes to paths have been accepted.
    pub(in crate::io) fn path_changes(&self) -> u64 {
        self.path_changes.load(SeqCst)
    }

    /// How many of those could rename or remove a file.
    pub(in crate::io) fn unlinks(&self) -> u64 {
        self.unlinks.load(SeqCst)
    }

    pub(in crate::io) fn retire(&self) {
        self.pool.retire();
    }

    fn note(&self, order: &Order) {
        if order.changes_a_path {
            self.path_changes.fetch_add(1, SeqCst);
            self.unlinks.fetch_add(order.unlinks.into(), SeqCst);
        }
    }

    fn park_or_release(
        self: &Arc<Self>,
        state: &mut State,
        job: Queued,
    ) -> Option<Task> {
        if let Some(blocker) = state.blocker(&job.order, job.number) {
            state.unfinished.entry(blocker).or_default().push(job);
            if state.lingering.contains(&blocker) {
                self.hurry.notify_all();
            }
            return None;
        }
        let follows_files = state.marker(Key::AnyFile, job.number).is_some();
        let turns = self.clone();
        Some(Box::new(move || turns.run(job, follows_files)))
    }

    fn run(self: Arc<Self>, mut job: Queued, follows_files: bool) {
        let mut turn = Turn::new(&self, job.number, follows_files);
        turn.holds_clock = job.clock.is_some();
        turn.marks.replace(take(&mut job.order.marks));
        let context = job.clock.as_ref().map(ClockHold::enter);
        // The panic reaches whoever awaits the job, as a lost result.
        _ = catch_unwind(AssertUnwindSafe(|| (job.work)(&turn)));
        drop(context);
        job.order.marks = turn.marks.take();

        let mut state = self.state.lock().unwrap();
        if let Some(key) = turn.deferred_for.get() {
            job.order.awaits.push(key);
            return self.look_again(state, vec![job], Pool::push_as_task_ends);
        }
        for &key in &job.order.marks {
            state.marks.remove(&(key, job.number));
        }
        let parked = state.unfinished.remove(&job.number).unwrap_or_default();
        self.is_idle.store(state.unfinished.is_empty(), SeqCst);
        self.look_again(state, parked, Pool::push_as_task_ends);
    }

    /// Starts those of `parked`, and wakes the callers, whose turn has come.
    fn look_again(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        parked: Vec<Queued>,
        push: fn(&Pool, Task),
    ) {
        if state.blocked_callers > 0 {
            self.marks_changed.notify_all();
        }
        let ready: Vec<_> = parked
            .into_iter()
            .filter_map(|job| self.park_or_release(&mut state, job))
            .collect();
        drop(state);
        ready.into_iter().for_each(|task| push(&self.pool, task));
    }
}

impl State {
    /// The latest job before `number` that `order` must wait for.
    fn blocker(&self, order: &Order, number: u64) -> Option<u64> {
        if order.awaits_everything {
            return self.unfinished.range(..number).next_back().map(|j| *j.0);
        }
        order.awaits.iter().filter_map(|&key| self.marker(key, number)).max()
    }

    fn marker(&self, key: Key, before: u64) -> Option<u64> {
        Some(self.marks.range((key, 0)..(key, before)).next_back()?.1)
    }
}

impl<'a> Turn<'a> {
    fn new(turns: &'a Arc<Turns>, number: u64, follows_files: bool) -> Self {
        let (marks, deferred_for) = Default::default();
        Self {
            turns,
            number,
            marks,
            follows_files,
            deferred_for,
            holds_clock: false,
        }
    }

    /// Waits up to `limit`, while `is_useful` and nothing waits for this job.
    pub(in crate::io) fn linger(
        &self,
        limit: Duration,
        is_useful: impl Fn() -> bool,
    ) {
        let mut state = self.turns.state.lock().unwrap();
        if self.holds_clock || state.lingering.len() == MAX_LINGERING {
            return;
        }
        state.lingering.push(self.number);
        let waits = |state: &mut State| {
            state.blocked_callers == 0
                && state.unfinished[&self.number].is_empty()
                && is_useful()
        };
        state =
            self.turns.hurry.wait_timeout_while(state, limit, waits).unwrap().0;
        state.lingering.retain(|number| *number != self.number);
    }

    /// Marks `file` in place of [`Key::Content`], now that it is known.
    pub(in crate::io) fn narrow(&self, file: Key) {
        let mut marks = self.marks.borrow_mut();
        let content = marks.iter_mut().find(|k| matches!(k, Key::Content(_)));
        let Some(content) = content else { return };
        let mut state = self.turns.state.lock().unwrap();
        state.marks.remove(&(replace(content, file), self.number));
        state.marks.insert((file, self.number));
        let parked = state.unfinished.insert(self.number, Vec::new());
        self.turns.look_again(state, parked.unwrap_or_default(), Pool::push);
    }

    /// For a job that learns only as it runs what it must wait for. If an
    /// earlier job marks `key`, this says so, and the job must then give up
    /// with nothing changed: its result is ignored, and it is run again later.
    pub(in crate::io) fn defers_for(&self, key: Key) -> bool {
        let state = self.turns.state.lock().unwrap();
        if state.marker(key, self.number).is_some() {
            self.deferred_for.set(Some(key));
        }
        self.is_deferred()
    }

    pub(in crate::io) fn is_deferred(&self) -> bool {
        self.deferred_for.get().is_some()
    }
}
