//! Work for one of our threads.

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) type Task = Box<dyn FnOnce() + Send>;

/// Runs `task`, so that a panic in it does not end the thread.
pub(crate) fn run_contained(task: impl FnOnce()) {
    _ = catch_unwind(AssertUnwindSafe(task));
}
