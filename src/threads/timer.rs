//! One thread for the process, which runs brief callbacks after a delay.
//!
//! It starts with the first registry, so it is there to try again when no
//! other thread can be started.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{Task, run_contained};

/// The callbacks, by when they are due. It is absent until the thread starts.
static TIMERS: Mutex<Option<BTreeMap<Instant, Vec<Task>>>> = Mutex::new(None);
static SOONER: Condvar = Condvar::new();

pub(crate) fn start() -> io::Result<()> {
    let mut timers = TIMERS.lock().unwrap();
    // The model checker's locks work only on its own threads.
    if timers.is_none() && !cfg!(all(test, disk_lease_shuttle)) {
        thread::Builder::new().name("disk-timer".into()).spawn(run)?;
        *timers = Some(BTreeMap::new());
    }
    Ok(())
}

/// Calls `callback`, which must not block, once `delay` has really passed.
pub(crate) fn after(delay: Duration, callback: impl FnOnce() + Send + 'static) {
    if let Some(when) = Instant::now().checked_add(delay)
        && let Some(timers) = &mut *TIMERS.lock().unwrap()
    {
        timers.entry(when).or_default().push(Box::new(callback));
        if timers.keys().next() == Some(&when) {
            SOONER.notify_one();
        }
    }
}

fn run() {
    loop {
        let (mut timers, now) = (TIMERS.lock().unwrap(), Instant::now());
        match timers.as_mut().and_then(BTreeMap::first_entry) {
            None => drop(SOONER.wait(timers)),
            Some(next) if *next.key() > now => {
                let delay = *next.key() - now;
                drop(SOONER.wait_timeout(timers, delay));
            }
            Some(next) => {
                let callbacks = next.remove();
                drop(timers);
                callbacks.into_iter().for_each(run_contained);
            }
        }
    }
}
