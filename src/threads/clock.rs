//! Making tokio's paused clock wait for our threads, as it does for its own.

use std::convert::Infallible;
use std::sync::mpsc;
use std::time::Instant;

use tokio::runtime::{EnterGuard, Handle, RuntimeFlavor};

/// While this exists, a test's paused clock does not skip ahead.
pub(crate) struct ClockHold {
    runtime: Handle,
    _until_dropped: mpsc::Sender<Infallible>,
}

impl ClockHold {
    /// Holds the current runtime's clock, if it is paused.
    pub(crate) fn take() -> Option<Self> {
        let runtime = Handle::try_current().ok()?;
        if runtime.runtime_flavor() != RuntimeFlavor::CurrentThread {
            return None;
        }
        // Tokio does not say whether it is paused, but a clock that has never
        // been reads the same as std's.
        let (before, now) = (Instant::now(), tokio::time::Instant::now());
        if (before..=Instant::now()).contains(&now.into_std()) {
            return None;
        }
        // Only a blocking task can hold the clock.
        let (_until_dropped, dropped) = mpsc::channel();
        runtime.spawn_blocking(move || dropped.recv());
        Some(Self { runtime, _until_dropped })
    }

    /// Lets work that is submitted from this thread hold the clock in turn.
    pub(crate) fn enter(&self) -> EnterGuard<'_> {
        self.runtime.enter()
    }
}
