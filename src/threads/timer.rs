//! One thread for the process, which runs brief callbacks after a delay.
//!
//! It starts with the first registry, so it is there to try again when no
//! other thread can be started.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{Task, run_contained};

static TIMERS: Mutex<Timers> =
    Mutex::new(Timers { due: BTreeMap::new(), added: 0, is_started: false });
static SOONER: Condvar = Condvar::new();

struct Timers {
    due: BTreeMap<(Instant, u64), Task>,
    added: u64,
    is_started: bool,
}

pub(crate) fn start() -> io::Result<()> {
    let mut state = TIMERS.lock().unwrap();
    // The model checker's locks work only on its own threads.
    if !state.is_started && !cfg!(all(test, disk_lease_shuttle)) {
        thread::Builder::new().name("disk-timer".into()).spawn(run)?;
        state.is_started = true;
    }
    Ok(())
}

/// Calls `callback`, which must not block, once `delay` has really passed.
pub(crate) fn after(delay: Duration, callback: impl FnOnce() + Send + 'static) {
    let mut state = TIMERS.lock().unwrap();
    if let Some(when) = Instant::now().checked_add(delay)
        && state.is_started
    {
        state.added += 1;
        let key = (when, state.added);
        state.due.insert(key, Box::new(callback));
        if state.due.keys().next() == Some(&key) {
            SOONER.notify_one();
        }
    }
}

fn run() {
    let mut state = TIMERS.lock().unwrap();
    loop {
        let now = Instant::now();
        state = match state.due.first_entry() {
            None => SOONER.wait(state).unwrap(),
            Some(next) if next.key().0 > now => {
                let delay = next.key().0 - now;
                SOONER.wait_timeout(state, delay).unwrap().0
            }
            Some(next) => {
                let callback = next.remove();
                drop(state);
                run_contained(callback);
                TIMERS.lock().unwrap()
            }
        };
    }
}
