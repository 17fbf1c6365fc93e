//! Making a runtime's end wait for callers' closures, as it does for those given
//! to tokio's `spawn_blocking`.
//!
//! A closure may wait for a task, so this wait must come after every task is
//! dropped. Only tokio's blocking pool is waited for that late, so one blocking
//! task stands in for all of a runtime's closures.

use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::exit::{HURRIED_WAIT, drop_at_exit};

/// How long the stand-in is given to start, since tokio's pool may be full.
const START_WAIT: Duration = Duration::from_millis(100);

static RUNTIMES: Mutex<Vec<Weak<Closures>>> = Mutex::new(Vec::new());

/// While this exists, its runtime's end waits.
pub(crate) struct LateExitDelay(Arc<Closures>);

/// One runtime's.
struct Closures {
    runtime: Handle,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    running: usize,
    stand_in: Stage,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Absent,
    Queued,
    Waiting,
}

/// Tokio drops this without running it, if its pool has closed.
struct StandIn(Option<Arc<Closures>>);

/// Dropped as its runtime ends.
struct AtExit(Arc<Closures>);

impl LateExitDelay {
    pub(crate) fn take(runtime: &Handle) -> Self {
        let mut runtimes = RUNTIMES.lock().unwrap();
        runtimes.retain(|closures| closures.strong_count() > 0);
        let mut all = runtimes.iter().filter_map(Weak::upgrade);
        let known = all.find(|closures| closures.runtime.id() == runtime.id());
        let is_first = known.is_none();
        let closures = known.unwrap_or_else(|| {
            let (state, changed) = Default::default();
            Arc::new(Closures { runtime: runtime.clone(), state, changed })
        });
        runtimes.extend(is_first.then(|| Arc::downgrade(&closures)));
        drop(runtimes);

        // Tokio panics if its pool has no thread and cannot start one, so a
        // single-threaded runtime gets its stand-in only as it ends. The other
        // kind has its workers in that pool, and closes it first.
        let is_single =
            runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
        if is_single && is_first {
            drop_at_exit(runtime, AtExit(closures.clone()));
        }
        closures.state.lock().unwrap().running += 1;
        if !is_single {
            closures.queue_stand_in();
        }
        Self(closures)
    }

    /// Blocks briefly, so that a closure which has begun is sure to be awaited.
    pub(crate) fn until_in_force(&self) {
        self.0.until_stand_in_starts();
    }
}

impl Closures {
    fn queue_stand_in(self: &Arc<Self>) {
        let mut state = self.state.lock().unwrap();
        if state.running > 0 && state.stand_in == Stage::Absent {
            state.stand_in = Stage::Queued;
            drop(state);
            let stand_in = StandIn(Some(self.clone()));
            self.runtime.spawn_blocking(|| stand_in.run());
        }
    }

    fn until_stand_in_starts(&self) {
        self.wait_while(START_WAIT, |state| state.stand_in == Stage::Queued);
    }

    fn wait_while(&self, limit: Duration, waits: fn(&mut State) -> bool) {
        let state = self.state.lock().unwrap();
        drop(self.changed.wait_timeout_while(state, limit, waits));
    }
}

impl StandIn {
    fn run(mut self) {
        let closures = self.0.take().expect("only this and the drop take it");
        let mut state = closures.state.lock().unwrap();
        state.stand_in = Stage::Waiting;
        closures.changed.notify_all();
        state = closures.changed.wait_while(state, |s| s.running > 0).unwrap();
        state.stand_in = Stage::Absent;
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let Some(closures) = self.0.take() {
            closures.state.lock().unwrap().stand_in = Stage::Absent;
            closures.changed.notify_all();
        }
    }
}

impl Drop for AtExit {
    fn drop(&mut self) {
        self.0.queue_stand_in();
        self.0.until_stand_in_starts();
        // A runtime that ends in a hurry has closed its pool already.
        self.0.wait_while(HURRIED_WAIT, |state| {
            state.running > 0 && state.stand_in != Stage::Waiting
        });
    }
}

impl Drop for LateExitDelay {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().running -= 1;
        self.0.changed.notify_all();
    }
}
